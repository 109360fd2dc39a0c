"""OPC UA, as a server. The object `Station` has the variables, whose node ids are such as `ns=2;s=Part`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from secrets import compare_digest
from typing import Any

from asyncua import Server, ua
from asyncua.common.callback import CallbackType
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.user_managers import UserManager
from cryptography import x509

from pyrapool.station.cycle import Cycle
from pyrapool.station.settings import OpcUa

NAMESPACE = "urn:pyrapool:station"
ENCRYPTED = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]


class _Users(UserManager):
    """Lets in the one user of the settings, or anybody if they name none. Nobody may add or delete nodes."""

    def __init__(self, settings: OpcUa) -> None:
        self._settings = settings

    def get_user(
        self, iserver: Any, username: Any = None, password: Any = None, certificate: Any = None
    ) -> Any:
        name, secret = self._settings.username, self._settings.password
        if secret and not (username == name and compare_digest((password or "").encode(), secret.encode())):
            return None
        return User(UserRole.User) if certificate or not self._settings.certificate else None


@asynccontextmanager
async def serving(cycle: Cycle, settings: OpcUa) -> AsyncIterator[None]:
    """`Recipe` and `Part` are written. `Answer` is one array, so that its three numbers change together."""
    server = await _make_server(settings)
    index = await server.register_namespace(NAMESPACE)
    station = await server.nodes.objects.add_object(f"ns={index};s=Station", f"{index}:Station")

    def shown() -> dict[str, ua.Variant]:
        return {
            "Answer": ua.Variant(list(cycle.answer), ua.VariantType.UInt16),
            "Heartbeat": ua.Variant(cycle.heartbeat, ua.VariantType.UInt16),
            "Ready": ua.Variant(cycle.ready),
        }

    written = dict.fromkeys(("Part", "Recipe"), ua.Variant(0, ua.VariantType.UInt16))
    nodes = {
        name: await station.add_variable(f"ns={index};s={name}", f"{index}:{name}", value)
        for name, value in (written | shown()).items()
    }
    for name in written:
        await nodes[name].set_writable()

    async def show() -> None:
        for name in shown():
            await server.write_attribute_value(nodes[name].nodeid, ua.DataValue(shown()[name]))

    async def after_write(event: Any, _: Any) -> None:
        if event.is_external:
            number, recipe = [await nodes[name].read_value() for name in written]
            if isinstance(number, int) and isinstance(recipe, int):
                cycle.write("opcua", number, recipe)
                await show()  # An old answer under this number must be gone when the write returns.

    server.subscribe_server_callback(CallbackType.PostWrite, after_write)
    async with server:
        cycle.on_change.append(lambda: cycle.start(show()))
        yield


async def _make_server(settings: OpcUa) -> Server:
    server = Server(user_manager=_Users(settings))
    await server.init()
    server.set_server_name("pyrapool")
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    server.set_endpoint(f"opc.tcp://{host}:{settings.port}")
    server.set_identity_tokens([ua.UserNameIdentityToken if settings.username else ua.AnonymousIdentityToken])
    server.set_security_policy(ENCRYPTED if settings.certificate else [ua.SecurityPolicyType.NoSecurity])
    if settings.certificate and settings.private_key:
        await server.load_certificate(settings.certificate)
        await server.load_private_key(settings.private_key)
        # A client refuses a server whose URI is not the one in its certificate.
        for extension in server.iserver.certificate.extensions:
            if isinstance(extension.value, x509.SubjectAlternativeName):
                for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier):
                    await server.set_application_uri(uri)
    return server
