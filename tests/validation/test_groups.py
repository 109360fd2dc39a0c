"""Which images are kept together, which stay apart, and which are recognised as trained on."""

import csv
import json
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data
from sklearn.metrics.cluster import pair_confusion_matrix

from pyrapool import Classifier, Region, Sample, load
from pyrapool.core.run import Run
from pyrapool.data import survey
from pyrapool.data.signatures import oriented
from pyrapool.report.assessment import cross_validation
from pyrapool.validation.folds import link_groups
from pyrapool.validation.groups import group_samples, group_with_earlier, trained_on
from pyrapool.validation.matching import Query

RUN = Run(threads=1)
GRAVEL, COINS = data.gravel(), data.coins()


@pytest.fixture
def random():
    return np.random.default_rng(0)


def as_bytes(pixels):
    return np.clip(pixels, 0, 255).astype(np.uint8)


def resaved(pixels, quality=70):
    Image.fromarray(as_bytes(pixels)).save(file := BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def textures(count):
    """Pieces of one real texture that do not overlap."""
    return [GRAVEL[n // 5 * 100 :, n % 5 * 100 :][:96, :96] for n in range(count)]


def under_a_fixed_camera(count, random, jitter=0, flaw=6, own_detail=0, first=0):
    """Parts of one scene, every second with a flaw. From `first` on, no two flaws have the same place."""
    images = []
    for number in range(first, first + count):
        y, x = random.integers(0, jitter + 1, 2)
        image = COINS[y : y + 84, x : x + 84] * random.uniform(0.95, 1.05)
        y, x = 5 + 14 * np.array(divmod(number // 2 * 7 % 25, 5))
        image[y : y + flaw, x : x + flaw] *= number % 2
        surface = gaussian_filter(random.normal(0, 5 * own_detail, image.shape), 1.5)
        images.append(image + surface + random.normal(0, 1, image.shape))
    return images


def surveyed(images):
    samples = [each if isinstance(each, Sample) else Sample(as_bytes(each)) for each in images]
    return samples, survey(samples, RUN), np.ones((len(samples), 1), np.int8)


def ledger_of(images):
    return group_samples(*surveyed(images), RUN).ledger


def groups_of(images):
    return link_groups(ledger_of(images).groups.tolist()).tolist()


def recognised(ledger, images):
    return trained_on(ledger, ledger_of(images), surveyed(images)[1], RUN).tolist()


def migrated(ledger):
    """Gives the ledger as it would come from a file of format 1 or 2."""
    return replace(ledger, descriptions=ledger.descriptions[:, :0])


def augmented(pixels, random):
    """Turns, crops, flips, brightens and compresses, as an exporter does. Corners may be left black."""
    image, cut = Image.fromarray(as_bytes(pixels)), random.uniform(0, 0.2)
    corner = random.uniform(0, cut, 2)
    box = np.append(corner, corner + 1 - cut) * np.tile(image.size, 2)
    image = image.rotate(random.uniform(-8, 8), Image.BILINEAR).resize(image.size, Image.BILINEAR, tuple(box))
    return resaved(oriented(np.asarray(image), random.integers(8)) * random.uniform(0.85, 1.15), 75)


def runs(count, length):
    return np.repeat(np.arange(count), length).tolist()


def write(folder, images):
    for name, pixels in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(as_bytes(pixels)).save(folder / name)
    return [Sample(folder / name) for name in images]


EDITS = {
    "turned": lambda image, n: oriented(image, 1 + n % 7),
    "recompressed": lambda image, n: resaved(oriented(image, n), 40),
    "exposed": lambda image, n: 255 * (image / 300) ** (0.6 + n / 8),
    "resized": lambda image, n: np.asarray(Image.fromarray(image).resize((70 + 9 * n, 128))),
    "trimmed": lambda image, n: image[n % 4 :, : -1 - n % 3],
    "zoomed": lambda image, n: resaved(oriented(image[4:-4, 4:-4], n), 90),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_joins_its_original_and_is_recognised(edit):
    originals, fresh = textures(12)[:8], textures(12)[8:]
    copies = [EDITS[edit](image, n) for n, image in enumerate(originals)]
    assert groups_of(originals + copies) == [*range(8)] * 2
    assert recognised(ledger_of(originals), copies + fresh) == [True] * 8 + [False] * 4


@pytest.mark.parametrize(("originals", "copies"), [(10, 3), (3, 12)])
def test_turned_and_cropped_copies_are_joined_and_recognised(originals, copies, random):
    *parts, fresh = textures(originals + 1)
    ledger = ledger_of([augmented(part, random) for part in parts for _ in range(copies)])
    assert ledger.groups.tolist() == runs(originals, copies)
    later = [augmented(part, random) for part in [*parts, fresh]]
    assert recognised(ledger, later) == [True] * originals + [False]


@pytest.mark.parametrize(("step", "noise"), [(0, 8), (1, 3), (8, 3)])
@pytest.mark.parametrize(
    "scene", [GRAVEL, pytest.param(data.brick(), marks=pytest.mark.slow)], ids=["gravel", "brick"]
)
def test_each_clip_is_one_group(scene, step, noise, random):
    frames = [scene[120 * clip :, step * frame :][:96, :96] for clip in range(4) for frame in range(12)]
    groups = np.reshape(
        groups_of([frame + random.normal(0, noise, frame.shape) for frame in frames]), (4, 12)
    )
    assert (groups == groups[:, :1]).all()
    # A quick pan shows so many bricks that two stretches of the wall can be taken for one.
    assert len(set(groups[:, 0])) >= 4 - (scene is not GRAVEL and step == 8)


@pytest.mark.parametrize("copies", [5, 50])
def test_many_copies_are_one_group_even_if_they_are_most_of_the_data(copies, random):
    first, *others = textures(4)
    assert groups_of([first + random.normal(0, 2, first.shape) for _ in range(copies)] + others) == [
        0
    ] * copies + [1, 2, 3]


@pytest.mark.parametrize("count", [4, 8, pytest.param(16, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("jitter", "flaw", "own_detail"), [(0, 6, 0), (2, 6, 0), (2, 16, 0), (1, 6, 2)])
def test_parts_under_a_fixed_camera_stay_apart_and_fresh_ones_are_new(
    count, jitter, flaw, own_detail, random
):
    ledger = ledger_of(under_a_fixed_camera(count, random, jitter, flaw, own_detail))
    assert len(set(ledger.groups)) == count
    assert not any(recognised(ledger, under_a_fixed_camera(6, random, jitter, flaw, own_detail, count)))


def test_copies_are_found_under_a_fixed_camera(random):
    parts = under_a_fixed_camera(8, random, own_detail=3)
    copies = [resaved(oriented(part, 5), 95) for part in parts]
    assert groups_of(parts + copies) == [*range(8)] * 2
    assert all(recognised(ledger_of(parts), copies))


def test_two_products_under_fixed_cameras_are_not_two_parts(random):
    scenes = [scene for scene in textures(2) for _ in range(12)]
    parts = [scene + gaussian_filter(random.normal(0, 50, scene.shape), 2) for scene in scenes]
    assert groups_of(parts) == [*range(24)]


def test_plain_shapes_gratings_and_flat_images_are_not_copies_of_their_like(stripes, random):
    y, x = np.mgrid[:96, :96]
    discs = [60 + 140 * (np.hypot(x - 20 - n % 4 * 18, y - 15 - n // 4 * 13) < 12) for n in range(12)]
    flat = [np.full((9, 9), 10), np.full((20, 30), 200), np.full((1, 1), 5), random.uniform(0, 255, (3, 400))]
    images = discs + stripes(12, classes=("slanted",))[0] + flat + textures(12)
    assert groups_of(images) == [*range(40)]


def test_given_groups_tell_parts_that_look_like_copies_apart(random):
    images = [as_bytes(scene + random.normal(0, 2, scene.shape)) for scene in textures(2) for _ in range(6)]
    assert groups_of(images) == runs(2, 6)
    assert groups_of([Sample(image, group=str(n)) for n, image in enumerate(images)]) == [*range(12)]
    # A copy that is filed under a second group still joins the two.
    assert groups_of([Sample(images[n], group=str(n)) for n in (0, 1, 6, 7)]) == runs(2, 2)


@pytest.mark.parametrize("kind", ["path", "str", "array", "equal arrays", "PIL"])
def test_regions_of_one_image_are_one_group(kind, tmp_path):
    files = [
        sample.source for sample in write(tmp_path, {f"{n}.png": each for n, each in enumerate(textures(4))})
    ]
    sources = {"path": files, "str": map(str, files), "PIL": map(Image.open, files)}.get(kind, textures(4))
    samples = [
        Sample(source.copy() if kind == "equal arrays" else source, Region(30 * n, 0, 30 * n + 30, 30))
        for source in sources
        for n in range(3)
    ]
    assert groups_of(samples) == runs(4, 3)
    assert groups_of([replace(sample, group=str(n)) for n, sample in enumerate(samples)]) == [*range(12)]


def test_boxes_in_frames_of_one_clip_are_one_group(tmp_path):
    frames = {f"{clip}-{n}.png": GRAVEL[120 * clip :, n:][:96, :96] for clip in range(3) for n in range(6)}
    boxes = [
        replace(sample, region=Region(15 * (n % 6), 0, 15 * (n % 6) + 15, 20), group=sample.source.stem)
        for n, sample in enumerate(write(tmp_path, frames))
    ]
    assert groups_of(boxes) == runs(3, 6)


def test_roboflow_copies_are_known_by_name_whatever_was_done_to_them(tmp_path):
    samples = write(tmp_path, {f"p{n // 3}_jpg.rf.{n:032x}.png": each for n, each in enumerate(textures(9))})
    assert groups_of(samples) == runs(3, 3)
    assert recognised(ledger_of(samples[:4]), samples[4:]) == [True, True, False, False, False]


def test_order_has_no_effect(random):
    images = textures(6) + [resaved(image) for image in textures(4)] + under_a_fixed_camera(6, random)
    order = random.permutation(len(images))
    shuffled = np.array(groups_of([images[n] for n in order]))[np.argsort(order)]
    assert link_groups(shuffled.tolist()).tolist() == groups_of(images)


def test_certain_groups_hold_no_guess():
    first, second, third, fourth = textures(4)
    samples = [
        first,
        first.copy(),
        resaved(first),
        Sample(second, group="g"),
        Sample(third, group="g"),
        fourth,
    ]
    ledger = ledger_of(samples)
    assert ledger.groups.tolist() == [0, 0, 0, 1, 1, 2]
    assert ledger.certain_groups().tolist() == [0, 0, 1, 2, 2, 3]
    grouping, _ = group_with_earlier(ledger, *surveyed([resaved(fourth)]), RUN)
    assert (grouping.ledger.groups[-1], grouping.certain.tolist()) == (2, [0, 0, 1, 2, 2, 3, 4])


def test_each_image_takes_a_fixed_number_of_comparisons(monkeypatch, random):
    compare, calls = Query.compare, []
    monkeypatch.setattr(Query, "compare", lambda *given: calls.append(1) or compare(*given))
    images = [gaussian_filter(random.normal(128, 90, (24, 24)), 1) for _ in range(300)]
    ledger = ledger_of(images + [resaved(image, 95) for image in images[:10]])
    assert ledger.groups.tolist() == [*range(300), *range(10)]
    assert recognised(ledger, [oriented(image, 5) for image in images[-20:]]) == [True] * 20
    assert len(calls) < 5 * 350
    assert ledger.descriptions.size == 0


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_a_released_model_knows_its_images_and_their_resaves(folder, stripes):
    ledger = load(Path(__file__).parents[1] / "storage" / folder / "spm.pyra").model_.ledger
    images, fresh = (stripes(4, seed, ("across", "down"))[0] for seed in (0, 9))
    copies = [resaved(0.8 * oriented(image, 5), 100) for image in images]
    assert recognised(ledger, images + copies + fresh) == [True] * 16 + [False] * 8
    grouping, kept = group_with_earlier(ledger, *surveyed(images[:1] + copies[1:])[:2], ledger.signs, RUN)
    assert (len(kept), len(set(grouping.ledger.groups))) == (7, 8)


def test_a_region_is_recognised_by_its_own_pixels():
    regions = [Sample(GRAVEL, Region(100 * n, 0, 100 * n + 96, 96), group=str(n)) for n in range(5)]
    copies = [replace(sample, source=resaved(GRAVEL, 90), group=None) for sample in regions[3:]]
    ledger = ledger_of(regions[:4])
    assert recognised(ledger, copies) == [True, False]
    assert group_with_earlier(ledger, *surveyed(copies), RUN)[0].ledger.groups.tolist() == [0, 1, 2, 3, 3, 3]


@pytest.mark.parametrize("stored", [lambda ledger: ledger, migrated], ids=["current", "migrated"])
def test_an_update_joins_copies_of_old_and_of_new_images(stored):
    *old, other = textures(6)
    ledger = stored(ledger_of([*old, resaved(old[0])]))
    new = [old[4], oriented(old[1], 5), other, resaved(other)]
    grouping, kept = group_with_earlier(ledger, *surveyed(new), RUN)
    assert kept.tolist() == [0, 1, 2, 3, 5]
    assert grouping.ledger.groups.tolist() == [0, 1, 2, 3, 0, 4, 1, 5, 5]
    assert recognised(ledger, new) == [True, True, False, False]
    assert all(recognised(grouping.ledger, [oriented(old[2], 3), oriented(other, 6)]))


def test_an_update_of_nothing_but_copies_is_one_group_but_not_under_a_fixed_camera(random):
    *old, other = textures(6)
    grouping, _ = group_with_earlier(ledger_of(old), *surveyed([oriented(other, n) for n in range(3)]), RUN)
    assert grouping.ledger.groups.tolist() == [0, 1, 2, 3, 4, 5, 5, 5]
    parts = under_a_fixed_camera(14, random)
    grouping, _ = group_with_earlier(ledger_of(parts[:8]), *surveyed(parts[9::2]), RUN)
    assert grouping.ledger.groups.tolist() == [*range(11)]


def test_turned_copies_do_not_flatter_the_estimate_and_the_report_has_its_interval():
    samples = [
        Sample(oriented(image, k), labels=("ab"[n % 2],))
        for n, image in enumerate(textures(20))
        for k in (0, 1, 2, 3)
    ]
    classifier = Classifier("spm", words=32).fit(samples)
    low, high = interval = classifier.model_.validation.interval
    assert low < 0.5 < high
    assert cross_validation(classifier.model_, samples, classifier.held_out_).figures.interval == interval


def test_a_class_of_copies_gives_no_estimate_and_the_remedy_gives_one(pyrapool, tmp_path, random):
    images = [scene + random.normal(0, 2, scene.shape) for scene in textures(2) for _ in range(5)]
    write(tmp_path / "data", {f"{'ab'[n // 5]}/{n}.png": image for n, image in enumerate(images)})
    train = ("train", tmp_path / "data", "-o", tmp_path / "m.pyra", "--method", "spm", "--set", "words=8")
    _, output, messages = pyrapool(*train)
    assert "Held-out" not in output
    assert '--group-by "name:(.*)[.]"' in " ".join(messages.split())
    assert "Held-out" in pyrapool(*train, "--group-by", "name:(.*)[.]")[1]


def test_evaluate_names_the_images_that_were_trained_on(pyrapool, tmp_path):
    images = textures(8)
    write(tmp_path / "seen", {f"{'ab'[n % 2]}/{n}.png": images[n] for n in range(6)})
    write(
        tmp_path / "later",
        {"a/turned.png": oriented(images[0], 5), "a/new.png": images[6], "b/new.png": images[7]},
    )
    pyrapool("train", tmp_path / "seen", "-o", tmp_path / "m.pyra", "--method", "spm", "--set", "words=8")
    found = json.loads(pyrapool("evaluate", tmp_path / "m.pyra", tmp_path / "later", "--json")[1])
    assert (found["trained_on"], found["trained_on_images"]) == (1, [str(tmp_path / "later/a/turned.png")])
    output = "".join(pyrapool("evaluate", tmp_path / "m.pyra", tmp_path / "later")[1].split())
    assert "turned.png" in output.partition("toogood.")[2].partition("precision")[0]


def test_one_image_in_two_classes_is_reported_with_both_paths(tmp_path):
    images = {f"{n}.png": image for n, image in enumerate(textures(6))}
    samples = write(
        tmp_path, images | {"same.png": images["0.png"], "turned.png": oriented(images["1.png"], 6)}
    )
    with pytest.warns(UserWarning, match="different labels") as notices:
        Classifier("spm", words=8).fit(samples, [*"ababab", "b", "a"])
    exact, near = (str(notice.message) for notice in notices[:2])
    assert all(str(tmp_path / name) in exact for name in ("0.png", "same.png"))
    assert all(str(tmp_path / name) in near for name in ("1.png", "turned.png"))


@pytest.mark.parametrize("product", ["bottle", "juice", "board", "screw", "tyre"])
@pytest.mark.slow
def test_real_parts_under_a_fixed_camera_stay_apart(product, shared):
    parts = [Sample(path) for path in sorted((shared / "data" / product / "train/good").iterdir())[:12]]
    ledger = ledger_of(parts[:9])
    assert len(set(ledger.groups)) == 9
    assert not any(recognised(ledger, parts[9:]) + recognised(migrated(ledger), parts[9:]))


@pytest.mark.slow
def test_real_exposures_of_tiles_are_found(shared):
    table = shared / "suite/magnetic-tile/train-0.csv"
    rows = list(csv.DictReader(table.read_text().splitlines()))[200:290]
    found = groups_of([Sample(table.parent / row["path"]) for row in rows])
    (_, wrong), (missed, right) = pair_confusion_matrix([row["group"] for row in rows], found)
    # The missed pairs are mostly views of a tile's different faces.
    assert wrong == 0
    assert right > 2 * missed
