import csv
import io
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from pyrapool import Classifier
from pyrapool.core.errors import DataError
from pyrapool.data import clips, read_dataset, read_inputs, video
from pyrapool.data.video import list_frames

pytestmark = pytest.mark.filterwarnings("ignore::pyrapool.core.errors.Notice")


def write(
    path, frames, codec="libx264", pixels="yuv420p", turn=None, options=None, container_options=None, **more
):
    """`more` may give the frames' `times`, and the `aspect` of their pixels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=container_options) as container:
        stream = container.add_stream(
            codec, 25, options=options or {"g": "8", "bf": "2" if "264" in codec else "0"}
        )
        (stream.height, stream.width), stream.pix_fmt = frames[0].shape, pixels
        stream.codec_context.sample_aspect_ratio = more.get("aspect", Fraction(1))
        if turn:
            stream.set_display_rotation(*turn)
        packets = []
        for time, stored in zip(more.get("times", range(len(frames))), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(stored, "gray" if stored.dtype == np.uint8 else "gray16le")
            frame.pts = time
            packets += stream.encode(frame)
        container.mux(packets + stream.encode())
    return path


def lose_packet(path, lost):
    """Copies the other packets, since a second encoding need not give the same pixels."""
    with av.open(io.BytesIO(path.read_bytes())) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        stream.time_base = source.streams.video[0].time_base
        for at, packet in enumerate(each for each in source.demux() if each.size):
            if at != lost:
                packet.stream = stream
                target.mux(packet)


def decoded(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def panning(count):
    scene = np.kron(np.random.default_rng(0).integers(0, 256, (8, 40), np.uint8), np.ones((4, 4), np.uint8))
    return [scene[:, shift : shift + 48].copy() for shift in range(count)]


HEVC = {"x265-params": "log-level=none:pools=none:keyint=8:scenecut=0", "preset": "ultrafast"}
INTRA_REFRESH = {"x264-params": "intra-refresh=1:keyint=8:bframes=0"}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", None),
        ("a.mov", "libx264", {"g": "8", "x264-params": "open-gop=1:b-adapt=0:bframes=2"}),
        ("a.mp4", "libx264", INTRA_REFRESH),
        ("a.mkv", "libx264", None),
        ("a.MTS", "libx264", None),
        ("a.avi", "libx264", None),
        ("a.avi", "mpeg4", {"g": "8", "bf": "2"}),
        ("a.avi", "mpeg4", None),
        ("a.webm", "libvpx", None),
        ("a.mpg", "mpeg2video", {"g": "8", "bf": "2"}),
        ("a.wmv", "wmv2", None),
    ],
)
def test_frames_in_any_order_are_those_of_one_pass(name, codec, options, tmp_path):
    path = write(tmp_path / name, panning(30), codec, options=options)
    expected, frames = decoded(path), list_frames(path, name)
    assert [frame.index for frame in frames] == list(range(30))
    for index in [*range(30), *np.random.default_rng(0).permutation(30)]:
        assert np.array_equal(frames[index].read(), expected[index]), index


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_metadata_is_applied(turns, mirrored, tmp_path):
    (stored,) = panning(1)
    (frame,) = list_frames(write(tmp_path / "a.mov", [stored], "png", "gray", (90 * turns, mirrored)), "a")
    assert np.array_equal(frame.read(), np.rot90(stored, turns)[:, :: -1 if mirrored else 1])


def test_deep_samples_are_kept(tmp_path):
    stored = np.arange(32 * 48, dtype=np.uint16).reshape(32, 48)
    (frame,) = list_frames(write(tmp_path / "a.mkv", [stored], "ffv1", "gray16le"), "a")
    assert np.array_equal(frame.read(), stored)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.wmv"])
def test_a_video_that_is_cut_short_says_so(name, tmp_path):
    front = {"movflags": "faststart"} if name == "a.mp4" else None
    path = write(tmp_path / name, panning(100), "wmv2" if "wmv" in name else "mpeg4", container_options=front)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    first, *_, last = read_inputs([path], stride=7, notice=pytest.fail)
    assert first.source.read().shape == (32, 48, 3)
    with pytest.raises(DataError, match="cut short"):
        last.source.read()


@pytest.mark.parametrize("damage", ["lost packet", "zeros"])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx265", HEVC),
        ("a.mts", "libx265", HEVC),
        ("a.mkv", "libx264", INTRA_REFRESH),
        ("a.webm", "libvpx-vp9", {"g": "8", "deadline": "realtime"}),
        ("a.avi", "mpeg4", None),
        ("a.avi", "libx264", None),
        ("a.wmv", "wmv2", None),
    ],
)
def test_a_row_of_a_damaged_video_is_its_own_frame_or_an_error(name, codec, options, damage, tmp_path):
    scenes = [np.tile(frame, (2, 2)) for frame in panning(48)]
    path = write(tmp_path / name, scenes, codec, options=options)
    expected, content = decoded(path), path.read_bytes()
    if damage == "zeros":
        middle, length = len(content) * 6 // 10, len(content) // 8
        path.write_bytes(content[:middle] + bytes(length) + content[middle + length :])
    else:
        lose_packet(path, 19)
    sound, errors = [], 0
    for frame in list_frames(path, name):
        try:
            assert np.array_equal(frame.read(), expected[frame.index]), frame.index
            sound.append(frame.index)
        except DataError:
            errors += 1
    assert errors and sound[:4] == [0, 1, 2, 3]
    assert sound[-1] == 47 or damage == "zeros" or (name, codec) == ("a.avi", "libx264")


def test_an_uneven_frame_rate_is_no_loss(tmp_path):
    times = np.cumsum([1, 3, 1, 2, 5, 1, 1, 4, 2, 7]).tolist()
    frames = list_frames(write(tmp_path / "a.mkv", panning(10), times=times), "a")
    assert [(frame.index, frame.fault) for frame in frames] == [(index, None) for index in range(10)]


def test_frames_in_order_need_one_seek(tmp_path, monkeypatch):
    seeks, seek = [], video._Reader._packets_from
    monkeypatch.setattr(video._Reader, "_packets_from", lambda *given: seeks.append(given) or seek(*given))
    for frame in list_frames(write(tmp_path / "a.mp4", panning(30)), "a")[::2]:
        frame.read()
    assert len(seeks) == 1


@pytest.mark.parametrize(("aspect", "shape"), [(Fraction(4, 3), (32, 64)), (Fraction(1, 2), (64, 48))])
def test_pixels_are_made_square(aspect, shape, tmp_path):
    (frame,) = list_frames(write(tmp_path / "a.mp4", panning(1), aspect=aspect), "a")
    assert frame.read().shape[:2] == shape


def test_damage_spoils_the_frames_up_to_the_next_keyframe(tmp_path):
    path = write(tmp_path / "a.mp4", panning(24), "mpeg4")
    with av.open(path) as container:
        packet = [each for each in container.demux() if each.size][8]
        middle, end = packet.pos + packet.size // 2, packet.pos + packet.size
    content = path.read_bytes()
    path.write_bytes(content[:middle] + bytes(end - middle) + content[end:])
    spoiled = []
    for frame in list_frames(path, "a"):
        try:
            frame.read()
        except DataError:
            spoiled.append(frame.index)
    assert spoiled == list(range(8, 16))


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.mp4", panning(2))
    Path("b.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    assert ["not a video" in frame.fault for frame in list_frames(Path("b.mp4"), "b")] == [True]


def stripes_clip(direction, seed, count=6):
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:32, :32]
    waves = [np.sin(0.8 * (x if direction == "down" else y) + random.uniform(0, 6)) for _ in range(count)]
    return list(
        (128 + 70 * np.array(waves) + random.normal(0, 12, (count, 32, 32))).clip(0, 255).astype(np.uint8)
    )


@pytest.fixture
def classes(tmp_path):
    for seed, label in enumerate(["across", "down"] * 2):
        write(tmp_path / "data" / label / f"part{seed}.mkv", stripes_clip(label, seed), "ffv1", "gray")
    return tmp_path / "data"


def test_a_clip_in_a_class_folder_is_one_group_of_spread_frames(classes, tiny, monkeypatch, tmp_path):
    monkeypatch.setattr(clips, "FRAMES_PER_CLIP", 3)
    samples = read_dataset(classes, notice=print).samples
    assert [(Path(s.name).name, s.labels) for s in samples[:3]] == [
        (f"part0.mkv#{index}", ("across",)) for index in (1, 3, 5)
    ]
    named = read_dataset(classes, group_by=r"name:(\d)", notice=print).samples
    assert [sample.group for sample in named] == list("000222111333")

    classifier = Classifier(views=False, **tiny).fit(classes)
    held = classifier.held_out_
    assert sorted(np.bincount(held.groups)) == [3] * 4
    assert len({(row // 3, group) for row, group in zip(held.rows, held.groups, strict=True)}) == 4
    classifier.save(tmp_path / "first")
    (classes / "down/part1.mkv").rename(classes / "down/z.mkv")
    Classifier(views=False, **tiny).fit(classes).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_predict_gives_a_row_per_frame_and_a_vote(pyrapool, pretrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pretrained.save("m")
    frames = stripes_clip("down", 0, 4) + stripes_clip("across", 1, 1) + stripes_clip("down", 2, 4)
    write(Path("in/1.mkv"), frames, "ffv1", "gray")
    write(Path("in/2.mkv"), stripes_clip("across", 3, 1), "ffv1", "gray")
    Path("in/3.mp4").write_bytes(b"text")
    status, output, _ = pyrapool("predict", "m", "in", "--stride", 2, "--vote", 3, "--sort-into", "out")
    rows = [
        (Path(r["path"]).name, r["frame"], r["label"], r["vote"]) for r in csv.DictReader(io.StringIO(output))
    ]
    assert rows == [
        *(("1.mkv", str(frame), "across" if frame == 4 else "down", "down") for frame in range(0, 9, 2)),
        ("2.mkv", "0", "across", "across"),
        ("3.mp4", "0", "", ""),
    ]
    assert (status, len(list(Path("out").glob("*/*.png")))) == (1, 6)


def test_without_pyav_the_extra_is_named(classes, monkeypatch):
    monkeypatch.setattr(video, "find_spec", lambda _: None)
    with pytest.raises(DataError, match=r"only videos.*\[video\]"):
        read_dataset(classes, notice=print)
    shutil.copy(classes / "down/part1.mkv", classes / "down/a.png")
    said = []
    alone, image = read_inputs([classes / "down/part1.mkv", classes / "down"], notice=said.append)
    assert ("[video]" in alone.source.fault, image.source.name, "[video]" in said[-1]) == (
        True,
        "a.png",
        True,
    )
