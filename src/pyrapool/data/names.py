"""How the names of classes and files are compared."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

# With the halves of surrogate pairs, which an escape can spell and no file can hold.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
GOOD_NAMES = ("good", "ok")
BACKGROUND_NAMES = ("background", "bg", "normal", "none")
IGNORED_NAMES = ("ignore", "ignored", "void", "unlabeled", "unlabelled")


def is_good(label: str, good: str | None = None) -> bool:
    """Tells whether `label` is the class of good parts: `good` if that is given, else a usual name for it."""
    return label.casefold() in GOOD_NAMES if good is None else label == normal_name(good)


def is_background(name: str) -> bool:
    """Tells whether an entry in a table of classes stands for the pixels that show nothing."""
    return name.strip("_").casefold() in BACKGROUND_NAMES or is_good(name)


def is_ignored(name: str) -> bool:
    """Tells whether an entry in a table of classes stands for the pixels that nobody has judged."""
    return name.strip("_").casefold() in IGNORED_NAMES


def normal_name(text: str) -> str:
    """One spelling for composed and decomposed accents, which macOS mixes, and no space round it."""
    return unicodedata.normalize("NFC", text).strip()


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts `a2` before `a10`, in the same order on every platform."""
    pieces = re.split(r"([0-9]+)", normal_name(name).casefold())
    numbers = (piece.lstrip("0") for piece in pieces)
    return [
        (len(number), number) if index % 2 else piece
        for index, (piece, number) in enumerate(zip(pieces, numbers, strict=True))
    ], name


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """The sets of names that differ only as slips of typing do: in capitals, spacing or a full stop."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        plain = unicodedata.normalize("NFKC", name).casefold().replace("\u200b", "").rstrip(".")
        spellings[re.sub(r"[\s_-]+", " ", plain)].append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]
