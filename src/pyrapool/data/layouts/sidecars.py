"""A folder with an annotation file for each image, wherever they lie: LabelMe's JSON, or VOC's XML."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

from pyrapool.core.errors import DataError
from pyrapool.data.layouts import folders, voc
from pyrapool.data.layouts.exports import labelme, voc_xml
from pyrapool.data.layouts.exports.export import Export, Item
from pyrapool.data.layouts.exports.images import as_listing
from pyrapool.data.layouts.layout import Layout, Listing, Request, is_held_out, is_training, part_of, role_of
from pyrapool.data.locating import written_path
from pyrapool.data.names import is_good, normal_name
from pyrapool.data.walking import find_images, is_file


def recognise(root: Path, forms: Iterable[ModuleType] = (labelme, voc_xml)) -> Layout | None:
    if not root.is_dir():
        return None
    found = find_images(root)
    for form in forms:
        files = [
            f for f in found.other_files if f.suffix.lower() == form.SUFFIX and form.is_annotation_file(f)
        ]
        if files:
            return _Sidecars(root, files, found.images).layout()
    return None


class _Sidecars:
    def __init__(self, root: Path, files: list[Path], images: list[Path]) -> None:
        self.root, self.files, self.images = root, files, images
        self.is_voc = files[0].suffix.lower() == voc_xml.SUFFIX
        self.stems = defaultdict(list)
        for image in images:
            self.stems[image.parent, normal_name(image.stem)].append(image)

    def layout(self) -> Layout:
        """Class folders stay the layout if the annotation files only add where things are."""
        if self._folders_are_classes():
            by_folder = folders.recognise(self.root)
            assert by_folder is not None
            return Layout(partial(self._read, by_folder), by_folder.parts, lists_images=True)
        parts = list(dict.fromkeys(map(self._part, self.files)))
        # A part with images but no annotation files still shows that there is a split.
        is_split = any(map(is_training, parts)) and any(
            map(is_held_out, {*parts, *map(self._part, self.images)})
        )
        return Layout(partial(self._read, None), parts if is_split else [], lists_images=True)

    def _part(self, file: Path) -> str:
        return part_of(file.relative_to(self.root))

    def _class_folder(self, image: Path) -> str:
        names = [name for name in image.parent.relative_to(self.root).parts if not role_of(name)]
        return normal_name(names[0]).casefold() if names else ""

    def _folders_are_classes(self) -> bool:
        """Whether each label is its folder's name, or there is one label, and a folder of good parts."""
        names = set(map(self._class_folder, self.images)) - {""}
        if len(names) < 2:
            return False
        items = self._export(self.files, False).items
        pairs = {
            (self._class_folder(Path(i.place)), m.label.casefold())
            for i in items
            for m in i.marks
            if not m.ignored
        }
        if all(folder == label for folder, label in pairs):
            return True
        has_one_label = len({label for _, label in pairs}) == 1
        return has_one_label and any(map(is_good, names - {folder for folder, _ in pairs}))

    def _read(self, by_folder: Layout | None, request: Request) -> Listing:
        if request.label_from == folders.QUESTION:
            by_folder = by_folder or folders.recognise(self.root)
        if by_folder and not request.boxes and request.label_from in (None, folders.QUESTION):
            if request.part not in (by_folder.parts or (None,)):
                raise DataError(
                    f"{self.root}: its class folders are split otherwise. Give one part's folder."
                )
            return self._outlined(by_folder.read(request), request)
        if not by_folder and len(set(map(self._class_folder, self.images)) - {""}) > 1:
            request.notice(
                f"The labels of {self.root} are those of its annotation files. "
                f"To use the names of its folders instead, give `--label-from {folders.QUESTION}`."
            )
        listing = self._listing(request)
        return voc.as_task(listing.images, request) if self.is_voc else listing

    def _outlined(self, listing: Listing, request: Request) -> Listing:
        try:
            drawn = self._listing(replace(request, part=None, images=None, group_column=None)).images
        except DataError as error:
            request.notice(f"The annotation files are not used. {error}")
            return listing
        sources = {image.source for image in listing.images}
        return replace(listing, outlines=[image for image in drawn if image.source in sources])

    def _listing(self, request: Request) -> Listing:
        def is_wanted(path: Path) -> bool:
            return request.part is None or self._part(path) == request.part

        export = self._export(list(filter(is_wanted, self.files)), request.boxes)
        export.part = request.part or ""
        listing = as_listing(export, request)
        annotated = {image.source for image in listing.images}
        # An image with no file says nothing, unless its folder does.
        bare = [
            Item(
                image.relative_to(self.root).as_posix(),
                str(image),
                submitted=is_good(image.parent.name, request.good),
            )
            for image in filter(is_wanted, self.images)
            if image not in annotated and request.images is None
        ]
        unlabelled = as_listing(
            Export(self.root, "", [self.root], items=bare), replace(request, group_column=None)
        )
        return replace(listing, images=listing.images + unlabelled.images)

    def _export(self, files: list[Path], needs_boxes: bool) -> Export:
        export = Export(self.root, "PASCAL VOC" if self.is_voc else "LabelMe", [self.root], self.root)
        for file in files:
            try:
                item = voc_xml.read_item(file, needs_boxes) if self.is_voc else labelme.read_item(file)
                export.items.append(replace(item, reference=self._reference(file, item.reference)))
            except DataError as error:
                export.problems.append(str(error))
        return export

    def _reference(self, file: Path, written: str) -> str:
        """The name inside a file is stale once the two are renamed, so the file's own name comes first."""
        name, folder = written_path(written).name, file.parent.relative_to(self.root)
        beside = self.stems[file.parent, normal_name(file.stem)]
        if beside := [image for image in beside if normal_name(image.name) == name or len(beside) == 1]:
            return (folder / beside[0].name).as_posix()
        if written and is_file(target := file.parent / written.replace("\\", "/")):
            real, root = target.resolve(), self.root.resolve()
            return (real.relative_to(root) if real.is_relative_to(root) else real).as_posix()
        return (folder / (name if Path(name).stem == file.stem else file.stem)).as_posix()
