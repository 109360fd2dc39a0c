import os
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from PIL import Image

from pyrapool import Classifier, PyrapoolError, Sample
from pyrapool.core.cluster import DaskCluster
from pyrapool.core.detection import GroundTruth
from pyrapool.core.run import Run
from pyrapool.methods.pretrained.detection.windows import Source


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None) as running:
        yield running


@pytest.mark.parametrize("method", [pytest.param("pretrained", marks=pytest.mark.slow), "llc"])
def test_a_cluster_trains_the_same_model(method, cluster, tiny, stripes, tmp_path):
    settings = tiny if method == "pretrained" else {"words": 16}
    settings = settings | ({"good": "down"} if method == "pretrained" else {})
    for name, scheduler in (("here", None), ("there", cluster.scheduler_address)):
        Classifier(method, scheduler=scheduler, **settings).fit(*stripes(8)).save(tmp_path / name)
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()


@pytest.mark.slow
def test_predictions_survive_the_loss_of_a_worker(cluster, pretrained, stripes):
    images, _ = stripes(40, seed=1)
    run, found = Run(cluster=DaskCluster(cluster.scheduler_address)), []
    for prediction in pretrained.model_.predict_each(list(map(Sample, images)), run):
        found.append(prediction.probabilities)
        if len(found) == 10:
            next(iter(cluster.workers.values())).process.process.kill()
    assert np.array_equal(found, pretrained.predict_proba(images))


def test_findings_and_their_files_are_those_of_a_local_run(cluster, pretrained, stripes, pyrapool, tmp_path):
    pretrained.save(tmp_path / "m")
    Image.fromarray(stripes(1, seed=1)[0][0]).save(tmp_path / "a.png")
    command = ["detect", tmp_path / "m", tmp_path / "a.png", "--masks", tmp_path / "masks"]
    status, rows, _ = pyrapool(*command, "--scheduler", cluster.scheduler_address)
    assert (status, ",across," in rows) == (0, True)
    assert pyrapool(*command)[1] == rows  # Another mask would have got another name.


def test_a_relative_path_is_found_wherever_its_sample_lies_in_an_item(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := Path("a.png")).touch()
    items = [(Sample(path), 0), Source(Sample(path), GroundTruth(), 0, 0)]
    run = Run(cluster=DaskCluster(cluster.scheduler_address))
    found = run.spread(lambda _, item, run: (type(item), item[0].source.exists()), None, items, "")
    assert list(found) == [(tuple, True), (Source, True)]


@pytest.mark.slow
def test_the_work_is_shared_and_outlives_every_worker_while_the_reader_is_paused(cluster):
    def work(shared, item, run):
        time.sleep(0.01)
        return shared + item, os.getpid()

    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        results = Run(cluster=DaskCluster(cluster.scheduler_address)).spread(work, 1000, iter(range(120)), "")
        found = [next(results) for _ in range(60)]
        assert len({process for _, process in found}) == 2
        for worker in cluster.workers.values():
            worker.process.process.kill()
        assert [value for value, _ in [*found, *results]] == list(range(1000, 1120))


def test_a_bad_address_is_refused(stripes):
    with pytest.raises(PyrapoolError, match="No Dask scheduler"):
        Classifier("llc", scheduler="nonsense://").fit(*stripes(2))
