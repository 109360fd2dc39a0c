"""The workbench: how long a retraining takes, and how a large folder scrolls. Run it on an idle machine.

python -m benchmarks.workbench retrain scroll
"""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.browser import find, open_chromium, resize, serving
from benchmarks.harness import Row, Store, print_table, run_parts, splits
from benchmarks.probes import Fingerprint, digest, of_method, of_source
from benchmarks.store import mark
from benchmarks.timing import cold_cache, timed
from pyrapool.core.run import Run
from pyrapool.storage.cache import FeatureCache
from pyrapool.workbench import labels, learning, lookalikes, table
from pyrapool.workbench.app import make_app
from pyrapool.workbench.jobs import Job
from pyrapool.workbench.session import Session

IMAGES = 300
# The labels at each training, and whether it waits for the work that starts when a label is given.
ROUNDS = {
    "the first training, on 40 labels": (40, False),
    "20 more, trained at once": (60, False),
    "20 more, after a pause": (80, True),
    "200 more, trained at once": (280, False),
    "the last 20, after a pause": (300, True),
}
FOLDERS, FRAMES, PIXELS_A_FRAME = (300, 10_000), 300, 25

# Scrolls a step each frame, and gives the milliseconds between frames.
SCROLL = """
const [frames, step, done] = arguments, scroller = document.querySelector("#scroller"), times = [];
requestAnimationFrame(function next(now) {
  scroller.scrollTop += step;
  if (times.push(now) <= frames) requestAnimationFrame(next);
  else done(times.slice(1).map((time, index) => time - times[index]));
});
"""


def give(session: Session, classes: dict[str, str]) -> None:
    now = session.labels.table.marks
    changes = [
        labels.Change(name=name, before=now.get(name, ()), after=(table.Mark(label),))
        for name, label in classes.items()
    ]
    session.edit(labels.Edit(changes=changes))


def cost(start: Callable[[], object], job: Callable[[], Job]) -> list[float]:
    """The seconds from the start of a job to its end, by the clock and in processor time."""
    began = time.perf_counter(), time.process_time()
    start()
    job().wait()
    assert job().state == "done", job().error
    return np.subtract((time.perf_counter(), time.process_time()), began).round(2).tolist()


def retraining(suite: Path) -> Row:
    """One session, from an empty cache. A training ends when every unlabelled image has its proposal."""
    samples = [sample for part in splits(suite / "x-sdd")[0] for sample in part.samples]
    with cold_cache() as scratch:
        (folder := scratch / "images").mkdir()
        truth = {}
        for number, row in enumerate(np.random.default_rng(0).permutation(len(samples))[:IMAGES]):
            copy = shutil.copyfile(samples[row].source, folder / f"{number}{samples[row].source.suffix}")
            truth[copy.name] = samples[row].labels[0]
        with closing(Session(folder, Run(cache=FeatureCache()))) as session:
            result: Row = {"grouping": cost(session.start_grouping, lambda: session.grouping)}
            commonest = [Counter(map(truth.get, group)).most_common(1)[0][1] for group in session.groups]
            result |= {"groups": len(commonest), "purity": sum(commonest) / IMAGES}
            for name, (count, pauses) in ROUNDS.items():
                label = partial(give, session, dict(list(truth.items())[:count]))
                pause = cost(label, lambda: session.prefetching) if pauses else label()
                training = cost(partial(session.start_training, learning.Choices()), lambda: session.job)
                result[name] = {"training": training, "pause": pause}
                print(name, result[name], file=sys.stderr)
        return result


def retrain(suite: Path, store: Store) -> None:
    def probe() -> Fingerprint:
        return of_method() | of_source(learning, lookalikes)

    result = timed(store, {"images": IMAGES, "rounds": ROUNDS}, partial(retraining, suite), probe)
    grouping = f"{result['groups']} groups of look-alikes, {result['purity']:.0%} pure{mark(result)}"
    rows = [[grouping, "{:.1f}; {:.1f}".format(*result["grouping"]), ""]]
    for name in ROUNDS:
        rows.append(
            [name, *("{:.1f}; {:.1f}".format(*each) if each else "" for each in result[name].values())]
        )
    print_table(["step", "seconds: by the clock; of processor time", "the same for the pause"], rows)


def scrolling(count: int) -> Row:
    """All the images are labelled and in groups, and no thumbnail has been drawn before."""
    random = np.random.default_rng(0)
    with cold_cache() as scratch, open_chromium() as browser:
        (folder := scratch / "images").mkdir()
        for number in range(count):
            Image.fromarray(random.integers(80, 160, (128, 128), np.uint8)).save(folder / f"{number}.jpg")
        started, session = time.process_time(), Session(folder, Run(cache=FeatureCache()))
        opened, names = time.process_time() - started, list(session.folder.files)
        groups = np.array_split(names, round(lookalikes.GROUPS_PER_ROOT * count**0.5))
        session.groups = [group.tolist() for group in groups]
        give(session, {name: f"class {number % 7}" for number, name in enumerate(names)})
        started = time.process_time()
        give(session, {names[0]: "class 1"})
        stored = time.process_time() - started

        def busy_seconds() -> float:
            metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "ThreadTime")

        with serving(make_app(session)) as address:
            resize(browser, 1280)
            browser.get(address)
            WebDriverWait(browser, 60).until(lambda _: find(browser, ".tile img[src]"))
            time.sleep(3)  # For the first thumbnails, and the page's own scan of the folder.
            browser.execute_cdp_cmd("Performance.enable", {})
            before, gaps = busy_seconds(), browser.execute_async_script(SCROLL, FRAMES, PIXELS_A_FRAME)
            busy, tiles = busy_seconds() - before, len(find(browser, ".tile"))
            browser.get("about:blank")
    frames = np.quantile(gaps, (0.5, 0.95)).tolist()
    return {"opened": opened, "stored": stored, "busy": busy / FRAMES, "frames": frames, "tiles": tiles}


def scroll(_: Path, store: Store) -> None:
    def probe() -> Fingerprint:
        page = sorted(files("pyrapool.workbench").joinpath("static").iterdir(), key=str)
        return of_source(labels, table) | {"page": digest("".join(file.read_text("utf-8") for file in page))}

    rows = []
    for count in FOLDERS:
        result = timed(store, {"scrolled": count}, partial(scrolling, count), probe)
        rows.append(
            [
                f"{count:,}{mark(result)}",
                f"{result['opened']:.2f}",
                f"{1000 * result['stored']:.0f}",
                result["tiles"],
                f"{1000 * result['busy']:.1f}",
                "{:.0f}; {:.0f}".format(*result["frames"]),
            ]
        )
    headings = [
        "images",
        "processor s to open",
        "processor ms to store a label",
        "tiles on the page",
        "processor ms a frame",
    ]
    print_table([*headings, "ms between frames: median; 95th percentile"], rows)


if __name__ == "__main__":
    run_parts(__doc__, "workbench", {part.__name__: part for part in (retrain, scroll)})
