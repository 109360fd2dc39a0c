"""The links, each against a real counterpart on loopback, and the operator's page."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from queue import Queue

import httpx
import pytest
from asyncua import Client, ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from cryptography.x509.oid import ExtendedKeyUsageOID
from paho.mqtt import client as paho

from benchmarks.browser import find, texts
from pyrapool.core.reasons import REASONS
from tests.station.conftest import free_port, program, server, until


def mbpoll(port, *words):
    command = [program("mbpoll"), "-1", "-0", "-p", port, *words]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=30).stdout
    return list(map(int, re.findall(r"\]:\s+(\d+)", output)))


def inputs(port):
    return mbpoll(port, "-t", 3, "-r", 0, "-c", 5, "127.0.0.1")


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGTERM")
def test_the_command_answers_mbpoll_and_stops_on_a_signal(station_file, background):
    def answer(number):
        return until(lambda: (found := inputs(port))[0] == number and found[1:3])

    port = free_port()
    assert inputs(port) == []
    with background(
        "pyrapool", "station", station_file(f"[modbus]\nport = {port}"), stderr=subprocess.PIPE
    ) as run:
        first = until(lambda: inputs(port), 120)
        assert (first[:3], first[4]) == ([0, 0, 0], 1)
        mbpoll(port, "-r", 1, "127.0.0.1", 1)
        mbpoll(port, "-r", 0, "127.0.0.1", 17)
        assert answer(17) == [1, 0]
        mbpoll(port, "-r", 0, "127.0.0.1", 18, 1)
        assert answer(18)[0] == 2
        mbpoll(port, "-r", 0, "127.0.0.1", 19, 7)
        assert answer(19) == [3, REASONS.index("no-recipe")]
        until(lambda: inputs(port)[3] != first[3])
        run.send_signal(signal.SIGTERM)
        messages = run.communicate(timeout=30)[1]
    assert (f"127.0.0.1, port {port}" in messages, "Traceback" in messages) == (True, False)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for localhost, and its key, which serve both ends."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    der, key = (tmp_path_factory.mktemp("keys") / name for name in ("own.der", "key.pem"))
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    asyncio.run(setup_self_signed_certificate(key, der, "urn:test", "localhost", uses, {}))
    der.with_suffix(".pem").write_bytes(
        x509.load_der_x509_certificate(der.read_bytes()).public_bytes(Encoding.PEM)
    )
    return der.with_suffix(".pem"), key


@pytest.mark.parametrize("secured", [False, True])
def test_opc_ua(secured, open_line, certificate):
    port, (pem, key) = free_port(), certificate
    secrets = f"certificate = '{pem}'\nprivate_key = '{key}'\nusername = 'plc'\npassword = 'sésame'"
    station = open_line(f"[opcua]\nport = {port}\n{secrets * secured}")

    async def connect(password, encrypted):
        client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=30)
        client.application_uri = "urn:test"
        if encrypted:
            await client.set_security_string(f"Basic256Sha256,SignAndEncrypt,{pem},{key}")
        if password:
            client.set_user("plc")
            client.set_password(password)
        return client

    async def control():
        for password, encrypted in [("wrong", True), (None, True), ("sésame", False)] * secured:
            with pytest.raises(ua.UaError):
                async with await connect(password, encrypted):
                    pass
        async with await connect("sésame" * secured, secured) as client:
            part, recipe, answer = (
                client.get_node(f"ns=2;s={name}") for name in ("Part", "Recipe", "Answer")
            )
            assert await answer.read_value() == [0, 0, 0]
            await recipe.write_value(1, ua.VariantType.UInt16)
            for verdict in (1, 2):  # The second part has the number of the first.
                for number in (0, 17):
                    await part.write_value(number, ua.VariantType.UInt16)
                while (found := await answer.read_value())[0] != 17:
                    await asyncio.sleep(0.01)
                assert found[1] == verdict
            assert await client.get_node("ns=2;s=Ready").read_value() is True
            assert await client.get_node("ns=2;s=Heartbeat").read_value() > 0
            with pytest.raises(ua.UaError):
                await answer.write_value([18, 1, 0], ua.VariantType.UInt16)

    asyncio.run(asyncio.wait_for(control(), 60))
    assert station.cycle.triggers == 2


@contextmanager
def subscriber(port, ca=None):
    """Yields a connected client, and a queue of the verdicts that it hears."""
    client, heard = paho.Client(paho.CallbackAPIVersion.VERSION2), Queue()
    client.on_subscribe = lambda *_: heard.put(None)
    client.on_message = lambda _, __, message: heard.put(json.loads(message.payload))
    if ca:
        client.tls_set(str(ca))
        client.username_pw_set("plc", "secret")
    client.connect("localhost", port)
    client.subscribe("pyrapool/verdict")
    client.loop_start()
    try:
        assert heard.get(timeout=30) is None
        yield client, heard
    finally:
        client.disconnect()
        client.loop_stop()


def broker(folder, port, *lines):
    (file := folder / "broker.conf").write_text(
        "\n".join([f"listener {port} 127.0.0.1", "user root", *lines, ""])
    )
    return server(port, program("mosquitto"), "-c", file)


def test_mqtt_takes_no_stale_trigger_and_outlives_its_broker(open_line, tmp_path, monkeypatch):
    def ask(number):
        for payload in ("?", *[json.dumps({"part": number, "recipe": 1})] * 2):
            client.publish("pyrapool/trigger", payload)
        return heard.get(timeout=30)

    monkeypatch.setattr("pyrapool.station.links.mqtt.RETRY_SECONDS", 0.1)
    port = free_port()
    with broker(tmp_path, port, "allow_anonymous true"), subscriber(port) as (client, heard):
        client.publish("pyrapool/trigger", '{"part": 9, "recipe": 1}', 1, retain=True).wait_for_publish()
        station = open_line(f"[mqtt]\nport = {port}")
        assert ask(1).items() >= {"part": 1, "verdict": "pass", "reason": ""}.items()
    until(lambda: "mqtt" in station.cycle.conditions.current)
    with broker(tmp_path, port, "allow_anonymous true"), subscriber(port) as (client, heard):
        until(lambda: "mqtt" not in station.cycle.conditions.current)
        assert ask(2).items() >= {"part": 2, "verdict": "fail"}.items()
        client.subscribe("pyrapool/status")
        until(lambda: (heard.get(timeout=30) or {}).get("ready"))
        station.stop()
        until(lambda: heard.get(timeout=30) == {"heartbeat": None, "ready": False})
    assert station.cycle.triggers == 2


def test_mqtt_with_tls_and_a_password(station_file, pyrapool, certificate, tmp_path):
    port, (pem, key) = free_port(), certificate
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", tmp_path / "users", "plc", "secret"], check=True)
    with broker(tmp_path, port, f"certfile {pem}", f"keyfile {key}", f"password_file {tmp_path / 'users'}"):
        for keys, expected in [
            (f"ca = '{pem}'\npassword = 'secret'", "mqtt: open"),
            (f"ca = '{pem}'\npassword = 'wrong'", "Not authorized"),
            ("tls = true\npassword = 'secret'", "not trusted"),
        ]:
            file = station_file(f"[mqtt]\nhost = 'localhost'\nport = {port}\nusername = 'plc'\n{keys}")
            status, _, messages = pyrapool("station", file, "--check")
            assert (status == 0, expected in messages) == (expected == "mqtt: open", True), messages


def test_the_page_takes_orders_from_its_own_operator_only(open_line):
    port, other = free_port(), free_port()
    station = open_line(f"[page]\nport = {port}\ntoken = 'secret'\n[modbus]\nport = {other}")
    station.ask(1)
    wrong, signed = f"/wrong/{station.last.line['id']}", {"authorization": "Bearer secret"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:
        for route, headers, status in [
            (wrong, {}, 401),
            (wrong, signed | {"origin": "http://elsewhere.example"}, 403),
            ("/trigger/1", signed, 403),
            ("/wrong/absent", signed, 404),
            (wrong, signed, 200),
        ]:
            assert client.post(route, headers=headers, json={"label": "dent"}).status_code == status


def test_the_page_shows_the_shift_and_takes_a_correction(open_line, browser, tmp_path):
    def click(selector, text):
        until(lambda: text in texts(browser, selector))
        find(browser, selector)[texts(browser, selector).index(text)].click()

    port = free_port()
    station = open_line(f"[page]\nport = {port}")
    browser.get(f"http://127.0.0.1:{port}")
    for verdict in ("PASS", "FAIL"):
        click("#actions button", "Trigger recipe 1")
        until(lambda verdict=verdict: texts(browser, "#verdict") == [verdict])
    assert texts(browser, "#figures b")[:2] == ["2", "50.0%"]
    until(lambda: browser.execute_script("return document.querySelector('#picture img').naturalWidth"))
    click("#rejects button", "Wrong verdict")
    click("#asking button", "good")
    until(lambda: "Marked as good" in texts(browser, "#rejects button"))
    assert (tmp_path / "records/disputed/1/labels.csv").read_text().endswith(",good\n")
    assert browser.get_log("browser") == []
    station.stop()
    until(lambda: texts(browser, "#verdict") == ["STOPPED"])
    open_line(f"[page]\nport = {port}")
    until(lambda: texts(browser, "#verdict") == ["WAITING"])
    assert texts(browser, "#figures b")[:2] == ["2", "50.0%"]
