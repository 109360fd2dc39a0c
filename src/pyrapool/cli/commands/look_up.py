"""The commands that take no model."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def methods(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the methods, or one method's settings and presets."""
    from pyrapool.cli import describing

    describing.show_methods(name)


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Empty it.")] = False) -> None:
    """Show or clear the feature cache."""
    from pyrapool.cli import describing

    describing.show_cache(clear)
