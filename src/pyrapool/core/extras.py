"""The optional dependencies."""

from importlib.util import find_spec

from pyrapool.core.errors import SettingsError


def how_to_install(extra: str) -> str:
    """Words the remedy. pip keeps the installed pyrapool, wherever that came from, and adds the extra."""
    return f'Run: pip install "pyrapool[{extra}]"'


def require_extra(extra: str, *modules: str) -> None:
    """Refuses to go on unless `modules` are installed, naming the `extra` that provides them."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise SettingsError(f"This needs {', '.join(missing)}. {how_to_install(extra)}")
