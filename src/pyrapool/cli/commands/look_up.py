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
    """Show or clear the feature cache.

    It lets a repeated or interrupted training skip the work that is done. The variable PYRAPOOL_CACHE moves
    it, and PYRAPOOL_CACHE_GB sets its size: 10 by default, and 0 for none. Training also keeps temporary
    files in TMPDIR, which on a large data set should be a disk.
    """
    from pyrapool.cli import describing

    describing.show_cache(clear)
