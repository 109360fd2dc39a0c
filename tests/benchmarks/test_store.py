"""A stored result is reused only while the code still behaves as it did."""

import subprocess
from dataclasses import replace

import pytest

from benchmarks import pages, probes, store
from benchmarks.harness import print_table, settings_key, summary
from benchmarks.store import Store
from pyrapool.solvers import heads

KEY = {"task": "any", **settings_key("llc", "paper")}


@pytest.fixture
def change_solver(monkeypatch):
    """Makes the SVM forget its bias, as if its source had been edited between two runs."""
    solve = heads.solve_svm

    def without_bias(*arguments, **options):
        return replace(solve(*arguments, **options), bias=0.0)

    def change():
        monkeypatch.setattr(heads, "solve_svm", without_bias)
        probes._trained.cache_clear()

    yield change
    probes._trained.cache_clear()


def test_a_result_is_measured_again_once_the_solver_changes(tmp_path, change_solver):
    results = Store("s", tmp_path)
    assert results.get(KEY, lambda: {"score": 1}) == {"score": 1}
    probes._trained.cache_clear()
    assert results.get(KEY, lambda: {"score": 2}) == {"score": 1}
    assert results.get(KEY | {"task": "other"}, lambda: {"score": 3}) == {"score": 3}
    change_solver()
    assert results.get(KEY, lambda: {"score": 4}) == {"score": 4}
    assert [row["result"]["score"] for row in results.rows()] == [3, 4]


def test_without_measuring_outdated_results_are_marked(tmp_path, change_solver, monkeypatch, capsys):
    results = Store("s", tmp_path)
    results.get(KEY, lambda: {"score": 1})
    monkeypatch.setenv(store.STORED_ONLY, "1")

    def printed(*keys):
        print_table(["score"], [[summary([results.get(key, pytest.fail)])] for key in keys])
        return capsys.readouterr().out.strip().splitlines()[2:]

    assert printed(KEY) == ["| 1.0 |"]
    change_solver()
    assert printed(KEY) == ["| 1.0 † |", "", "† Results in this table from code that has since changed: 1."]
    with pytest.raises(SystemExit, match=str(store.NOT_MEASURED_STATUS)):
        printed({"task": "new"})


def test_fingerprints_agree_up_to_rounding():
    recorded = {"settings": "a", "logits": [2.0, 0.0]}
    assert probes.agree(recorded, recorded | {"logits": [2.001, -0.001]})
    for change in ({"logits": [2.0, 0.1]}, {"logits": [2.0]}, {"settings": "b"}, {"more": "c"}):
        assert not probes.agree(recorded, recorded | change)


def test_a_page_takes_its_tables_from_their_commands(monkeypatch):
    def command(words, env, **_):
        if words[-1] == "unmeasured" and env[store.STORED_ONLY]:
            raise subprocess.CalledProcessError(store.NOT_MEASURED_STATUS, words)
        return f"| {words[-1]} |\n\n"

    monkeypatch.setattr(pages.subprocess, "check_output", command)
    layout = "    python -m benchmarks.a 'x y'\n\n{}\n\n    python -m benchmarks.b unmeasured\n\n{}\n\nEnd.\n"
    marked = pages.refreshed(layout.format("| old |\n\n† Outdated.", "| kept |"))
    assert marked == layout.format("| x y |", f"| kept |\n\n{pages.NOT_MEASURED}") == pages.refreshed(marked)
    assert pages.refreshed(marked, measure=True) == layout.format("| x y |", "| unmeasured |")
