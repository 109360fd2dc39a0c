"""A folder per class, alone or inside train, val and test folders, and perhaps with masks."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage, Annotation
from pyrapool.core.errors import DataError, NoLabelsError
from pyrapool.data.decoding.foreign import FOREIGN_SUFFIXES
from pyrapool.data.layouts import segmentation
from pyrapool.data.layouts.folder_tree import FolderTree, Split, is_unlabelled
from pyrapool.data.layouts.layout import Layout, Listing, Request, is_held_out
from pyrapool.data.layouts.leftovers import refuse_unread_annotations
from pyrapool.data.layouts.sheets import is_table
from pyrapool.data.layouts.sorted_folders import is_multilabel, shows_no_class, written_name
from pyrapool.data.messages import command_line, counted, examples, file_sha256
from pyrapool.data.names import is_good, normal_name
from pyrapool.data.video import INSTALL, is_video
from pyrapool.data.walking import entries, find_images, is_folder, is_image_or_video, report_other_files

# What `--label-from` calls the name of an image's folder.
QUESTION = "folder"


def recognise(path: Path) -> Layout | None:
    """Takes the folders for classes, whatever else lies among them."""
    return _layout(path, FolderTree(path, are_masks=False)) if path.is_dir() else None


def as_last_resort(path: Path) -> Layout | None:
    """Takes the folders for classes only if no masks or annotation files say otherwise."""
    if not path.is_dir():
        return None
    tree = FolderTree(path)
    refuse_unread_annotations(path, tree)
    if segmentation.masks_are_labels(path, tree):
        return segmentation.from_tree(path, tree)
    return _layout(path, tree)


def _layout(path: Path, tree: FolderTree) -> Layout:
    root = tree.unwrap(path)
    split = tree.split(root)
    return Layout(partial(_read, path, root, tree, split), list(split.parts))


def expected_layout(root: Path) -> list[str]:
    """Gives the lines of a refusal that show how to lay out class folders."""
    return [
        "Put each class in a folder of its own, at least two for training:",
        f"  {root / 'scratch' / 'a.jpg'}",
        f"  {root / 'scratch' / 'b.jpg'}",
        f"  {root / 'dent' / 'c.jpg'}",
    ]


def _read(path: Path, root: Path, tree: FolderTree, split: Split, request: Request) -> Listing:
    part = split.parts[request.part] if request.part else root
    if request.part and not is_held_out(request.part):
        unused = split.folders if part == root else [*tree.subfolders(root), *_loose_images(root, tree)]
        if unused := [entry for entry in unused if entry not in split.parts.values()]:
            request.notice(f"Not used, as they are not parts that hold class folders: {examples(unused)}.")
    if part != root:
        path, root = part, tree.unwrap(part)
    folders = [folder for folder in tree.subfolders(root) if folder not in split.folders]
    if data_sets := [folder for folder in folders if tree.is_data_set(folder)]:
        raise DataError(
            f"{root} holds whole data sets, not classes: {', '.join(f.name for f in data_sets)[:2000]}. "
            f"Give one of them, such as {data_sets[0]}. If they are parts, name them train and test."
        )

    images, notices, other_files = _read_classes(folders, tree)
    loose = _loose_images(root, tree)
    if not images:
        images, loose = _read_loose(path, loose, tree, request), []
    if not images:
        raise _no_classes(path, [*other_files, *_files(root)], request)
    if loose:
        notices.append(f"Left out {counted(len(loose), 'image')} in no class folder: {examples(loose)}.")
    if masks := [mask.path for image in images for mask in tree.masks.get(Path(image.name), [])]:
        notices.append(f"Took {counted(len(masks), 'file')} as masks, not as images: {examples(masks)}.")
    for message in notices:
        request.notice(message)
    report_other_files([*(f for f in _files(root) if not is_image_or_video(f)), *other_files], request.notice)

    multilabel = is_multilabel(root) or any(map(shows_no_class, folders))
    return Listing(
        _copies_as_one(images) if multilabel else images,
        "class folders",
        multilabel=multilabel,
        class_root=root,
    )


def _read_classes(
    folders: list[Path], tree: FolderTree
) -> tuple[list[AnnotatedImage], list[str], list[Path]]:
    """The images in class folders, the notices of what is left out, and the files that are no images."""
    images, notices, other_files = [], [], []
    for folder in folders:
        if is_unlabelled(folder):
            notices.append(f"Left out {folder}: its name says that its images have no class.")
            continue
        found = find_images(folder, videos=True)
        other_files += found.other_files
        label = None if shows_no_class(folder) else _class_name(folder)
        images += [_annotated(path, label, tree) for path in found.images if path not in tree.mask_files]
        if not found.images and label:
            _refuse_foreign(folder, found.other_files)
            notices.append(f"Left out {folder}: it holds no images.")
    return images, notices, other_files


def _read_loose(root: Path, files: list[Path], tree: FolderTree, request: Request) -> list[AnnotatedImage]:
    """Images in no class folder have labels only if they are said to be good parts."""
    good, folder = request.good, root.resolve().name
    said = is_good(folder) or (good is not None and (not request.adding or is_good(folder, good)))
    return [_annotated(file, normal_name(good or folder), tree) for file in files] if said else []


def _annotated(path: Path, label: str | None, tree: FolderTree) -> AnnotatedImage:
    if label is None:
        return AnnotatedImage(path, name=str(path))
    marked = [a for mask in tree.masks.get(path, []) for a in tree.legend.annotations(mask, label, QUESTION)]
    unlocated = [Annotation(label, question=QUESTION)] * all(a.ignored for a in marked)
    return AnnotatedImage(path, (*unlocated, *marked), name=str(path))


def _files(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if not is_folder(path)]


def _loose_images(folder: Path, tree: FolderTree) -> list[Path]:
    return [path for path in _files(folder) if is_image_or_video(path) and path not in tree.mask_files]


def _copies_as_one(images: list[AnnotatedImage]) -> list[AnnotatedImage]:
    """A multi-label model sorts an image into the folder of each of its classes."""
    first: dict[object, AnnotatedImage] = {}
    return [replace(first.setdefault(_digest(Path(i.name)), i), annotations=i.annotations) for i in images]


def _digest(path: Path) -> object:
    try:
        return file_sha256(path)
    except OSError:  # Loading the image will report it.
        return path


def _class_name(folder: Path) -> str:
    try:
        folder.name.encode()
    except UnicodeEncodeError:
        raise DataError(f"The name of the class folder {str(folder)!a} is not UTF-8. Rename it.") from None
    return normal_name(written_name(folder)) or folder.name


def _refuse_foreign(folder: Path, files: list[Path]) -> None:
    if videos := [file.name for file in files if is_video(file)]:
        raise DataError(f"{folder} holds only videos, which need PyAV: {examples(videos)}. {INSTALL}")
    if foreign := [file for file in files if file.suffix.lower() in FOREIGN_SUFFIXES]:
        what, remedy = FOREIGN_SUFFIXES[foreign[0].suffix.lower()]
        raise DataError(
            f"{folder} holds no images, but {what}: {examples(f.name for f in foreign)}. {remedy}"
        )


def _no_classes(root: Path, files: list[Path], request: Request) -> DataError:
    lines = [f"{root} has no class folders with images in them, so there are no labels."]
    if any(map(is_image_or_video, files)):
        lines.append(f"To label them in your browser, run: {command_line(['pyrapool', 'workbench', root])}")
        lines.append(
            "Put its images in a subfolder that is named after their class."
            if request.adding
            else "If all its images are good parts, give --good with a name for their class."
        )
    elif files:
        _refuse_foreign(root, files)
        kinds = Counter(file.suffix.lower() or "no suffix" for file in files).most_common(3)
        found = ", ".join(f"{counted(count, 'file')} with {suffix}" for suffix, count in kinds)
        lines.append(f"It holds {found}. Images are read from PNG, JPEG, TIFF and similar files.")
    lines += [] if request.adding else expected_layout(root)
    if tables := [path for path in entries(root) if is_table(path) and path.suffix.lower() != ".txt"]:
        lines.append(f"If the labels are in a table, give that instead: {examples(tables)}")
    return (DataError if tables else NoLabelsError)("\n".join(lines))
