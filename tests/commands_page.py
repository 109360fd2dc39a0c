"""Prints docs/commands.md, from what `--help` says. `make docs` writes it."""

from collections import Counter

from typer.main import get_command, get_group

from pyrapool.cli.main import SECTIONS, app

OPENING = """# Commands

This page is made from `--help` by `make docs`. [Data](data.md) describes `DATA` and `INPUT`, and
[Reading the results](results.md) what the commands print.

Results go to standard output, and progress and notices to standard error. A mistake in a file or setting ends
with status 1, and one in the command line with status 2. No command replaces a file of yours, and Ctrl-C
leaves an earlier output as it was. A table that you may have edited is kept as `NAME-earlier.csv`."""


def spelling(option):
    if option.param_type_name == "argument":
        return option.metavar
    names = " / ".join(["-o" if "-o" in option.opts else option.opts[0], *option.secondary_opts])
    return names if option.is_flag else f"{names} {option.metavar}"


def described(option):
    has_default = option.show_default and option.default is not None and not getattr(option, "is_flag", True)
    text = " ".join((option.help or "").split()) + f" [default: {option.default}]" * has_default
    return f"- `{spelling(option)}`: {text.strip()}"


def page():
    commands = get_command(app).commands
    uses = Counter(described(each) for command in commands.values() for each in command.params if each.help)
    parts = [OPENING]
    for name in (name for section in SECTIONS.values() for name in get_group(section).commands):
        options = commands[name].params
        needed = [each for each in options if each.required or each.param_type_name == "argument"]
        own = [described(each) for each in options if uses[described(each)] == 1]
        shared = [f"`{each.opts[0]}`" for each in options if uses[described(each)] > 1 and each not in needed]
        parts += [f"## {name}", f"    pyrapool {' '.join([name, *map(spelling, needed)])}"]
        parts += [" ".join(commands[name].help.split()), "\n".join(own)]
        parts += [f"[Shared options](#shared-options): {', '.join(shared)}."] * bool(shared)
    parts += ["## Shared options", "\n".join(line for line, count in uses.items() if count > 1)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    print(page(), end="")
