"""Options in messages, spelt as their reader types them.

A message is written once, for the command line: "give --detect", or with a value in backticks, "give
`--format masks`". Outside a command, `for_reader` turns those into keyword arguments.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_OPTION = re.compile(r"`--([a-z-]+)(?: ([^`]+))?`|(?<![^\s(])--([a-z][a-z-]+)(?![\w/=-]|\.\w)")
_SWITCHES = {"accept_looser", "any_angle", "boxes", "detect", "fine_tune", "no_good", "skip_unreadable"}
# In Python, these belong to `read_dataset`, whose result is then given to `fit`.
_READING = {"boxes", "format", "group_by", "images", "label_from", "part"}

_in_a_command = False


@contextmanager
def on_the_command_line() -> Iterator[None]:
    """Leaves every message as it is written within the block, on all threads."""
    global _in_a_command
    earlier, _in_a_command = _in_a_command, True
    try:
        yield
    finally:
        _in_a_command = earlier


def for_reader(message: str) -> str:
    """Returns a message with its options as the caller would give them."""
    return message if _in_a_command else _OPTION.sub(_as_keyword, message)


def _as_keyword(option: re.Match[str]) -> str:
    name, value = (option[1] or option[3]).replace("-", "_"), option[2]
    if name == "set" and value:
        name, _, value = value.partition("=")
    name = {"start_from": "start"}.get(name, name)
    if name in _SWITCHES:
        text = f"{name}=True"
    elif value:
        text = f"{name}={_literal(value)}"
    else:
        text = f"{name}=..." if name in _READING else name
    return f"`read_dataset({text})`" if name in _READING else f"`{text}`"


def _literal(typed: str) -> str:
    if typed in ("true", "false"):
        return typed.title()
    # A number stands as it is, and so does a placeholder such as FOLDER.
    return typed if re.fullmatch(r"[0-9.]+|[A-Z]+", typed) else repr(typed.strip("'\""))
