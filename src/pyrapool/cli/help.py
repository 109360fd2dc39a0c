"""The list of commands in `--help`, by the job that they serve."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Start here": ("demo", "workbench"),
    "Learn": ("train", "update"),
    "Use a model": ("predict", "detect", "explain"),
    "Check it, and set its thresholds": ("evaluate", "review", "info"),
    "Put it on the line": ("station", "watch", "serve", "export"),
    "Look up": ("methods", "cache"),
}


class SectionedCommands(TyperGroup):
    """Lists the commands under `SECTIONS`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(100)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)
