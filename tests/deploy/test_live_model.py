import json
from hashlib import sha256
from threading import Event

from pyrapool.deploy import live_model
from pyrapool.deploy.live_model import LiveModel
from pyrapool.storage.model_file import save_model


def checksum(path):
    return sha256(path.read_bytes()).hexdigest()


def test_a_changed_file_is_taken_up_once_it_rests(model_file, listener):
    live, first = LiveModel(model_file, listener), checksum(model_file)
    save_model(live.current.model.with_policy(false_rejects=0.5), model_file)
    live.refresh()
    assert live.current.checksum == first
    live.refresh()
    assert (live.current.checksum, live.current.model.policy.false_rejects) == (checksum(model_file), 0.5)


def test_a_file_that_cannot_serve_gets_one_notice_and_the_model_stays(model_file, listener, pretrained):
    live = LiveModel(model_file, listener)
    first, content = live.current, model_file.read_bytes()
    for spoil, cause in [
        (lambda: model_file.write_bytes(content[:-100]), "cut short"),
        (model_file.unlink, "No such file"),
        (lambda: save_model(pretrained.model_, model_file), "gives no verdicts"),
    ]:
        listener.said.clear()
        spoil()
        for _ in range(4):
            live.refresh()
        assert live.current is first
        assert [cause in message and "stays in use" in message for message in listener.said] == [True]


def test_it_follows_the_file_by_itself(model_file, listener, monkeypatch):
    monkeypatch.setattr(live_model, "CHECK_SECONDS", 0.01)
    live, changed = LiveModel(model_file, listener), Event()
    listener.inform = lambda _: changed.set()
    with live.following():
        save_model(live.current.model.with_policy(false_rejects=0.5), model_file)
        assert changed.wait(60)
    assert live.current.checksum == checksum(model_file)


def test_a_copy_over_the_file_while_it_loads_changes_nothing(model_file, listener, monkeypatch):
    first, loads = checksum(model_file), json.loads
    monkeypatch.setattr(json, "loads", lambda text: (model_file.write_bytes(b""), loads(text))[1])
    assert LiveModel(model_file, listener).current.checksum == first
