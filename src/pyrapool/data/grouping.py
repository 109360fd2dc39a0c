"""Groups of samples by a rule: a column, a subfolder, or a pattern in the file name."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from pyrapool.core.annotation import AnnotatedImage
from pyrapool.core.errors import DataError, SettingsError
from pyrapool.data.messages import Notify, counted, examples
from pyrapool.data.names import normal_name

FORMS = "column:NAME, subfolder or name:REGEX"


@dataclass(frozen=True)
class Rule:
    """With neither a column nor a pattern, the rule is `subfolder`."""

    typed: str
    column: str | None = None
    pattern: re.Pattern[str] | None = None


def parse_rule(typed: str) -> Rule:
    kind, colon, argument = typed.partition(":")
    if typed == "subfolder":
        return Rule(typed)
    if not typed.strip() or (colon and kind in ("column", "name") and not argument):
        raise SettingsError(f"--group-by is {typed!r}. Give {FORMS}.")
    if not colon or kind != "name":
        return Rule(typed, column=argument if colon and kind == "column" else typed)
    try:
        return Rule(typed, pattern=re.compile(argument))
    except (re.error, OverflowError, RecursionError) as error:
        raise SettingsError(
            f"`--group-by {typed}`: not a regular expression ({error}). Give one such as name:^(coil[0-9]+)_"
        ) from None


def regroup(
    images: list[AnnotatedImage], rule: Rule, data: Path, classes: Path | None, notice: Notify
) -> list[AnnotatedImage]:
    """An image that the rule does not match keeps its group. `classes` holds the class folders, if any."""
    groups = [normal_name(_group(image, rule, classes)) for image in images]
    if not any(groups):
        raise DataError(
            f"`--group-by {rule.typed}` matches nothing in {data}, whose images are named like "
            f"{examples(images)}. Give a rule that fits them: {FORMS}."
        )
    if missed := [image for image, group in zip(images, groups, strict=True) if image.reviewed and not group]:
        notice(
            f"`--group-by {rule.typed}` does not match {counted(len(missed), 'sample')}: {examples(missed)}."
        )
    elif len(set(groups)) == 1:
        notice(f"`--group-by {rule.typed}` puts all of {data} in one group, '{groups[0]}'.")
    return [replace(image, group=group or image.group) for image, group in zip(images, groups, strict=True)]


def _group(image: AnnotatedImage, rule: Rule, classes: Path | None) -> str:
    if rule.column is not None:
        return image.columns.get(rule.column, "")
    if not isinstance(image.source, Path):
        return ""
    if rule.pattern is not None:
        found = rule.pattern.search(normal_name(image.source.name))
        return (found[min(rule.pattern.groups, 1)] or "") if found else ""
    if classes is None:
        return image.source.absolute().parent.name
    return "".join(image.source.relative_to(classes).parent.parts[1:2])
