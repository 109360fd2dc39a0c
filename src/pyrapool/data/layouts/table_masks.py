"""The pixels that a table's rows mark, in a mask file or as runs."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage, Annotation, RunLengths
from pyrapool.core.errors import DataError
from pyrapool.data.decoding.sizes import upright_size
from pyrapool.data.layouts.exports.run_lengths import parse_starts
from pyrapool.data.layouts.layout import Request
from pyrapool.data.layouts.legend import DEFECT, REMEDY, Legend
from pyrapool.data.layouts.table_rows import TableRow
from pyrapool.data.mask_files import Mask, decode_mask, summarise
from pyrapool.data.names import GOOD_NAMES, is_good

# How tables write that a row has no runs.
NO_RUNS = ("", "-1", "nan", "[]", "-")


class TableMasks:
    """Reads the mask of each row, and then gives the rows' labels their pixels.

    With `runs_are_optional`, a row without runs still has its label, as in the workbench's table. In Kaggle's
    tables, such a row may say that its class is absent.
    """

    def __init__(
        self, table: Path, request: Request, has_labels: bool, runs_are_optional: bool = False
    ) -> None:
        self._table, self._request, self._has_labels = table, request, has_labels
        self._runs_are_optional = runs_are_optional
        self._files: dict[Path | None, Mask] = {}
        self._runs: dict[str, RunLengths] = {}

    def read(self, row: TableRow) -> None:
        """Raises `DataError` if the row's mask cannot be read, or does not fit its image."""
        has_runs = row.cells.get("runs", "").lower() not in NO_RUNS
        size = upright_size(row.image) if row.image and (row.mask or has_runs) else None
        if has_runs and size is not None:
            self._runs[row.place] = parse_starts(row.cells["runs"], size)
        elif has_runs and not self._runs_are_optional:
            raise DataError(f"{row.image} is missing or damaged. Mend it, or delete the row.")
        if row.mask and row.mask not in self._files:
            try:
                self._files[row.mask] = summarise(row.mask, *decode_mask(row.mask))
            except DataError:
                raise DataError(
                    f"the mask {row.mask} is missing or damaged. Mend it, or empty the cell."
                ) from None
        if row.mask and size not in (self._files[row.mask].size, None):
            raise DataError(f"the mask {row.mask} is not of its image's size. Save it at that size.")

    def attach(self, rows: list[TableRow], images: list[AnnotatedImage]) -> list[AnnotatedImage]:
        """Gives `images`, which are those of `rows`, with shapes. Without labels, the masks give them."""
        legend, good = Legend(self._files.values(), self._table.parent), self._request.good or GOOD_NAMES[0]
        if self._files and not self._has_labels:
            self._request.notice(legend.explain())
        labels: dict[Path | None, set[str]] = defaultdict(set)
        for row in rows:
            labels[row.mask].update(() if row.region else row.labels)
        marked = {row.image for row in rows if row.place in self._runs}
        # Where every image has a row for every class, one with no runs says that its class is absent.
        classes = {label for row in rows for label in row.labels}
        listed = Counter(image for image, _ in {(row.image, label) for row in rows for label in row.labels})
        is_grid = set(listed.values()) == {len(classes)} and not any(
            is_good(name, self._request.good) for name in classes
        )

        def annotations(row: TableRow, given: tuple[Annotation, ...]) -> list[Annotation]:
            if row.place in self._runs:
                return [replace(a, shape=self._runs[row.place]) for a in given or [Annotation(DEFECT)]]
            if "runs" in row.cells and not self._runs_are_optional and (is_grid or not given):
                return [] if row.image in marked else [Annotation(good)]
            if (mask := self._files.get(row.mask)) is None:
                return list(given)
            if not self._has_labels:
                return legend.annotations(mask) or [Annotation(good)]
            return [
                each for a in given for each in self._of_label(a, mask, legend, len(labels[row.mask]) > 1)
            ]

        return [
            replace(
                image,
                annotations=(found := tuple(annotations(row, image.annotations))),
                reviewed=image.reviewed and (bool(found) or self._has_labels),
            )
            for row, image in zip(rows, images, strict=True)
        ]

    def _of_label(self, given: Annotation, mask: Mask, legend: Legend, is_shared: bool) -> list[Annotation]:
        """A label has all that its mask marks, unless it is one of several classes there."""
        found = legend.annotations(mask)
        classes = [a for a in found if not a.ignored]
        own = [a for a in classes if a.label == given.label and (is_shared or legend.is_named)]
        if not own and is_shared and len(classes) > 1 and self._request.boxes:
            raise DataError(f"{mask.path} has several classes, but none is named '{given.label}'. {REMEDY}")
        own = own or [a for a in legend.annotations(mask, given.label or DEFECT) if not a.ignored]
        void = [a for a in found if a.ignored and not given.region]
        return [replace(given, shape=own[0].shape if own else None), *void]
