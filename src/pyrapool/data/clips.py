"""Which frames of a video become samples: well-spread ones for training, and all for prediction."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage
from pyrapool.core.sample import Sample
from pyrapool.data.messages import Notify, counted, examples, file_sha256, reading
from pyrapool.data.video import Frame, is_video, list_frames

# Frames of one clip are much alike, so more would add time and weigh long clips more, but teach little.
FRAMES_PER_CLIP = 24


def frame_samples(path: Path, name: str, stride: int) -> list[Sample]:
    """Returns a sample for every `stride`-th frame of a video, and one for any part that cannot be read."""
    frames = list_frames(path, name)
    return [Sample(frame, name=str(frame)) for frame in frames if frame.index % stride == 0 or frame.fault]


def with_frames(images: Iterable[AnnotatedImage], notice: Notify) -> list[AnnotatedImage]:
    """Replaces each video by up to `FRAMES_PER_CLIP` of its frames, with its labels and in one group."""
    result, clips = [], []
    for image in images:
        if not (isinstance(path := image.source, Path) and is_video(path)):
            result.append(image)
            continue
        frames = _spread(list_frames(path, image.name))
        group = image.group or (None if frames[0].fault else _content_name(path))
        result += [replace(image, source=frame, name=str(frame), group=group) for frame in frames]
        clips.append(image.name)
    if clips:
        notice(
            f"Took up to {FRAMES_PER_CLIP} frames, as one group, from each of "
            f"{counted(len(clips), 'video')}: {examples(clips)}."
        )
    return result


def _spread(frames: list[Frame]) -> list[Frame]:
    """Takes the middle frame of each of equal parts, and the fault of a clip that is cut short."""
    whole = [frame for frame in frames if not frame.fault]
    count, end = min(len(whole), FRAMES_PER_CLIP), frames[-1:] if frames[-1].fault else []
    return [whole[(2 * part + 1) * len(whole) // (2 * count)] for part in range(count)] + end


def _content_name(path: Path) -> str:
    """Names a group by the file's content, so that a model does not depend on file names."""
    with reading(path):
        return f"video {file_sha256(path).hex()[:16]}"
