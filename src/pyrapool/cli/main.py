"""The command `pyrapool`, which lists its commands by the job that they serve."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pyrapool import __version__
from pyrapool.cli.commands import check, learn, line, look_up, start, use
from pyrapool.cli.process import as_a_command
from pyrapool.core.wording import on_the_command_line

SECTIONS = {
    "Start here": start.app,
    "Learn": learn.app,
    "Use a model": use.app,
    "Check it, and set its thresholds": check.app,
    "Put it on the line": line.app,
    "Look up": look_up.app,
}


class SectionedCommands(TyperGroup):
    """Lists the commands under `SECTIONS`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, section in SECTIONS.items():
            commands = typer.main.get_group(section).commands.items()
            rows = [(name.ljust(width), each.get_short_help_str(100)) for name, each in commands]
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=SectionedCommands,
    help="Inspect and classify images of any size, from few labels, on an ordinary CPU.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for section in SECTIONS.values():
    app.add_typer(section)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pyrapool {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command line."""
    with on_the_command_line(), as_a_command():
        app()
