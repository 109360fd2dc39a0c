import json
import signal
import socket
import subprocess
import sys
import time
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256
from http.client import HTTPConnection
from io import BytesIO
from queue import Queue
from threading import Event
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image

from pyrapool import Region, Sample
from pyrapool.core.cancellation import Cancelled
from pyrapool.core.run import Run
from pyrapool.deploy import request_log, service
from pyrapool.deploy.gate import Limits
from pyrapool.deploy.live_model import LiveModel, Loaded
from pyrapool.deploy.service import make_app
from pyrapool.inference.model import Model
from pyrapool.storage.model_file import save_model


@pytest.fixture
def image(stripes):
    return stripes(1, seed=1)[0][1]


@pytest.fixture
def upload(image):
    Image.fromarray(image).save(content := BytesIO(), "PNG")
    return {"file": ("a.png", content.getvalue())}


@pytest.fixture
def plain(pretrained):
    """Stands for a `LiveModel` that gives no verdicts."""
    return SimpleNamespace(current=Loaded(pretrained.model_, "0" * 64))


@pytest.fixture
def logged():
    return []


@pytest.fixture
def connect(plain, logged):
    return lambda live=plain, **limits: TestClient(
        make_app(live, Limits(**limits), Run(threads=2), logged.append), "http://localhost"
    )


@pytest.mark.parametrize(
    ("typed", "region"),
    [("", None), ("2,3,20,22", Region(2, 3, 20, 22)), ("[2, 3, 20, 22]", Region(2, 3, 20, 22))],
)
def test_answers_are_those_of_predict(typed, region, connect, pretrained, image, upload):
    (expected,) = pretrained.classify([Sample(image, region)])
    with connect() as client:
        answer, explained = (
            client.post(route, files=upload, data={"region": typed}).json()
            for route in ("/predict", "/explain")
        )
    assert (answer["path"], answer["label"], answer["unknown"], answer["error"]) == (
        "a.png",
        "down",
        expected.unknown,
        None,
    )
    assert answer["confidence"] == pytest.approx(expected.confidence, abs=1e-6)
    assert answer.items() <= explained.items()
    assert Image.open(BytesIO(b64decode(explained["picture"]))).size == image.shape[::-1]


def test_bad_requests_get_their_cause(connect, upload):
    with connect(upload_bytes=10_000) as client:
        for request, status, cause in [
            ({"files": {"file": ("a.png", b"text")}}, 422, "a.png: not an image"),
            ({"files": {"file": ("a.png", upload["file"][1][:99])}}, 422, "cut short"),
            ({"files": [*upload.items()] * 2}, 422, "one image a request"),
            ({"files": upload | {"other": upload["file"]}}, 422, "one image a request"),
            ({"files": upload, "data": {"region": ["0,0,9,9", "9,9,20,20"]}}, 422, "a field twice"),
            ({"data": {"file": "a.png"}}, 422, "the image itself"),
            ({"files": upload, "data": {"region": "1,2"}}, 422, "four numbers"),
            ({"files": upload, "data": {"region": "900,0,990,9"}}, 422, "outside the image"),
            ({"files": upload, "data": {"class": "dawn"}}, 422, "Did you mean 'down'"),
            ({"files": {"file": bytes(10_001)}}, 413, "--max-upload"),
            (
                {
                    "content": iter([bytes(20_000)]),
                    "headers": {"content-type": "multipart/form-data; boundary=a"},
                },
                413,
                "--max-upload",
            ),
            ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
            ({"files": upload, "headers": {"host": "elsewhere.example"}}, 421, "localhost"),
        ]:
            response = client.post("/explain", **request)
            assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text


def test_each_request_has_a_verdict_a_checksum_and_a_line(
    connect, model_file, part, listener, logged, monkeypatch
):
    def post(content, token="secret"):
        headers = {"authorization": f"Bearer {token}"}
        return client.post("/predict", files={"file": ("a.png", content)}, headers=headers)

    with connect(LiveModel(model_file, listener), token="secret") as client:
        responses = [post(part()), post(part(flawed=True)), post(part()[:99]), post(part(), "wrong")]
        monkeypatch.setattr(Model, "predict", lambda *_: 1 / 0)
        responses.append(post(part()))
    expected = [(200, "pass"), (200, "fail"), (422, "review"), (401, "review"), (500, "review")]
    assert [(each.status_code, each.json()["verdict"]) for each in responses] == expected
    assert [(line["status"], line["verdict"]) for line in logged] == expected
    assert [line.get("path") for line in logged] == ["a.png"] * 3 + [None, "a.png"]
    checksums = {each["model"] for each in [*logged, *(response.json() for response in responses)]}
    assert checksums == {sha256(model_file.read_bytes()).hexdigest()}
    assert "secret" not in json.dumps(logged)


def test_a_request_in_flight_keeps_its_model_when_the_file_is_replaced(
    connect, model_file, part, listener, monkeypatch
):
    live, started, release, predict = LiveModel(model_file, listener), Event(), Event(), Model.predict
    old, files = live.current, {"file": part()}

    def held(model, *rest):
        if model is old.model:
            started.set()
            release.wait(60)
        return predict(model, *rest)

    monkeypatch.setattr(Model, "predict", held)
    with connect(live) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(client.post, "/predict", files=files)
        started.wait(60)
        save_model(old.model.with_policy(false_rejects=0.5), model_file)
        live.refresh()
        live.refresh()
        later = client.post("/predict", files=files).json()
        release.set()
        earlier = first.result().json()
    assert (earlier["model"], later["model"]) == (old.checksum, sha256(model_file.read_bytes()).hexdigest())
    assert earlier["defect_score"] < later["defect_score"]


def test_a_log_that_nobody_reads_holds_nothing_up_and_counts_what_it_drops(monkeypatch):
    monkeypatch.setattr(request_log, "BACKLOG", 2)
    blocked, release, written = Event(), Event(), Queue()
    with request_log.background_log(lambda line: (blocked.set(), release.wait(60), written.put(line))) as log:
        for number in range(6):
            log({"number": number})
            blocked.wait(60)
        release.set()
        assert [json.loads(written.get(timeout=60)) for _ in range(3)] == [{"number": n} for n in range(3)]
        log({"number": 6})
        assert json.loads(written.get(timeout=60)) == {"number": 6, "dropped": 3}


def test_the_api_page_needs_no_internet(connect):
    with connect() as client:
        page = client.get("/docs").text
    assert all(
        text in page for text in ("POST /predict", "GET /health", "<code>class</code>", "upright image")
    )
    assert "//" not in page
    assert "<script" not in page


def test_the_token_guards_all_but_the_pages(connect, upload):
    with connect(token="secret") as client:
        tries = [{}, {"authorization": "Bearer wrong"}, {"authorization": "bearer secret"}]
        assert [client.post("/predict", files=upload, headers=h).status_code for h in tries] == [
            401,
            401,
            200,
        ]
        assert [client.get(route).status_code for route in ("/", "/health", "/openapi.json")] == [200] * 3


def test_a_full_queue_answers_503_and_recovers(connect, upload, monkeypatch):
    started, release, predict = Event(), Event(), Model.predict
    monkeypatch.setattr(Model, "predict", lambda *a: (started.set(), release.wait(30), predict(*a))[2])
    with connect(queue=1) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(client.post, "/predict", files=upload)
        started.wait(30)
        statuses = [client.post("/predict", files=upload).status_code, client.get("/health").status_code]
        release.set()
        statuses += [first.result().status_code, client.post("/predict", files=upload).status_code]
    assert statuses == [503, 200, 200, 200]


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGTERM")
def test_the_command_binds_to_loopback_and_finishes_a_request_when_stopped(
    background, pretrained, upload, tmp_path
):
    pretrained.save(tmp_path / "m")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with background("pyrapool", "serve", tmp_path / "m", "--port", 0, **pipes) as process:
        address = httpx.URL(process.stderr.readline().split()[-1])
        assert address.host == "127.0.0.1"
        assert httpx.get(address.join("/health"), timeout=30, trust_env=False).json() == {"status": "ok"}
        request = httpx.Request("POST", address.join("/predict"), files=upload)
        head = (
            "POST /predict HTTP/1.1\r\n"
            + "".join(f"{k}: {v}\r\n" for k, v in request.headers.items())
            + "\r\n"
        )
        with socket.create_connection((address.host, address.port), timeout=30) as connection:
            connection.sendall(head.encode())
            time.sleep(0.5)
            process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            connection.sendall(request.read())
            assert b'"label":"down"' in connection.makefile("rb").read()
        output, messages = process.communicate(timeout=30)
        assert "Traceback" not in messages
        assert [json.loads(line)["route"] for line in output.splitlines()] == ["/health", "/predict"]


@pytest.mark.parametrize("token", ["", " ", "schlüssel", "a\nb"])
def test_a_token_that_cannot_work_is_refused(token, pyrapool, monkeypatch):
    answers = [pyrapool("serve", "absent.pyra", "--port", 0, "--token", token)]
    monkeypatch.setenv("PYRAPOOL_TOKEN", token)
    answers.append(pyrapool("serve", "absent.pyra", "--port", 0))
    assert [(status, "The token" in messages) for status, _, messages in answers] == [(1, True)] * 2


@pytest.fixture
def busy_service(plain, upload, monkeypatch):
    """Yields the server, a connection whose request takes 20 seconds, and an event for its cancellation."""
    started, cancelled, servers, startup = Event(), Event(), [], uvicorn.Server.startup

    def predict(model, sample, run):
        started.set()
        try:
            for _ in range(2000):
                run.check_cancelled()
                time.sleep(0.01)
        except Cancelled:
            cancelled.set()
            raise

    monkeypatch.setattr(Model, "predict", predict)
    monkeypatch.setattr(
        uvicorn.Server, "startup", lambda self, **k: (servers.append(self), startup(self, **k))[1]
    )
    monkeypatch.setattr(service, "GRACE_SECONDS", 0.05)
    run = Run(threads=1)
    with service.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as pool:
        connection = HTTPConnection(*listener.getsockname(), timeout=30)
        pool.submit(service.run_app, make_app(plain, Limits(), run, id), listener, run)
        request = httpx.Request("POST", "http://localhost/predict", files=upload)
        connection.request("POST", "/predict", request.read(), dict(request.headers))
        started.wait(30)
        yield servers[0], connection, cancelled
        connection.close()
        servers[0].should_exit = True


def test_a_client_that_hangs_up_stops_its_work(busy_service):
    _, connection, cancelled = busy_service
    assert not cancelled.wait(0.1)
    connection.close()
    assert cancelled.wait(10)


def test_long_work_does_not_hold_up_the_end_of_the_service(busy_service):
    server, connection, _ = busy_service
    server.should_exit = True
    assert connection.getresponse().status == 503


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_all_before_it_reads_gets_the_413(chunked, busy_service):
    _, busy, _ = busy_service
    body = [b"--a\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\n", *[bytes(10**6)] * 90]
    headers = {"content-type": "multipart/form-data; boundary=a", "connection": "close"}
    with closing(HTTPConnection(busy.host, busy.port, timeout=30)) as connection:
        connection.request("POST", "/predict", iter(body) if chunked else b"".join(body), headers)
        response = connection.getresponse()
        assert (response.status, b"--max-upload" in response.read()) == (413, True)


def test_an_idle_connection_outlasts_a_weekend(busy_service):
    assert busy_service[0].config.timeout_keep_alive > 3 * 24 * 3600
