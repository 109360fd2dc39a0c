"""The images of the workbench's folder. No other file is ever shown."""

import os
from hashlib import sha256
from pathlib import Path
from statistics import fmean

from pyrapool.core.errors import DataError
from pyrapool.core.sample import Planes, Sample
from pyrapool.data import read_inputs, upright_size
from pyrapool.data.layouts.sheets import check_cell
from pyrapool.data.messages import Notify, counted, examples, reading


class Folder:
    """The image files at any depth under a folder, each known by its relative path with forward slashes.

    Attributes:
        root: the folder, with links resolved.
        planes: the channels and the projection with which its images are read.
        files: the file of each name, in natural order, as of the last `scan`.
    """

    def __init__(self, root: Path, planes: Planes) -> None:
        self.root, self.planes = Path(os.path.realpath(root)), planes
        self.files: dict[str, Path] = {}

    def scan(self, notice: Notify) -> None:
        """Lists the images again, and tells `notice` of those that cannot be labelled."""
        try:
            samples = read_inputs([self.root], notice=lambda _: None)
        except DataError:
            samples = []
        files, videos, links, misnamed = {}, [], [], []
        for sample in samples:
            if not isinstance(path := sample.source, Path):
                videos.append(Path(sample.name).name)
            elif not self.holds(path):
                links.append(path.name)
            elif not _fits_a_cell(name := path.relative_to(self.root).as_posix()):
                misnamed.append(ascii(name))
            elif not _is_test_image(path):
                files[name] = path
        for names, reason in (
            (list(dict.fromkeys(videos)), "Videos cannot be labelled here: save their frames as images"),
            (links, "No link to outside the folder is followed: copy the images in"),
            (misnamed, "A table cannot hold such a name: rename the file"),
        ):
            if names:
                notice(f"Left out {counted(len(names), 'file')}: {examples(names)}. {reason}.")
        self.files = files

    def name_of(self, source: object) -> str:
        """Gives the name of a file in the folder, or the absolute path of one elsewhere."""
        path = Path(os.path.normpath(Path(str(source)).absolute()))
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def sample(self, name: str) -> Sample:
        """Gives the sample of a listed image.

        Raises:
            DataError: there is no such image, or it has since been replaced by a link to outside the folder.
        """
        if (path := self.files.get(name)) is None or not self.holds(path):
            raise DataError(f"{name}: not an image of this folder. Reload the page.")
        return Sample(path, name=name, planes=self.planes)

    def typical_pixels(self, names: list[str]) -> float:
        """Gives the mean area of a few of these images, from their headers; 0 if none can be read."""
        sizes = (upright_size(self.files[name]) for name in names[:: 1 + len(names) // 16])
        return fmean([width * height for width, height in filter(None, sizes)] or [0])

    def cache_key(self, name: str, purpose: object) -> str:
        """Gives a key for the feature cache that changes with the image's file, and with `purpose`."""
        path = Path(str(self.sample(name).source))
        with reading(path):
            status = path.stat()
        facts = purpose, str(path), self.planes, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return sha256(ascii(facts).encode()).hexdigest()

    def holds(self, path: Path) -> bool:
        """Tells whether a file lies in the folder, once any links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(self.root)


def _fits_a_cell(name: str) -> bool:
    """Tells whether the table reader would give this path back as it is."""
    try:
        check_cell("path", name)
    except DataError:
        return False
    return name == name.strip() and "\\" not in name


def _is_test_image(path: Path) -> bool:
    """Tells whether this is the generated image that an export leaves beside its graph."""
    graph, mark, _ = path.name.rpartition(".test")
    return bool(mark) and path.with_name(f"{graph}.onnx").exists()
