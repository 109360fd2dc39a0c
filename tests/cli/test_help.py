import re

from typer.main import get_command

from pyrapool.cli.main import app


def test_help_lists_every_command_once_under_a_heading(pyrapool):
    page = pyrapool("--help")[1].partition("Start here:")[2]
    assert sorted(re.findall(r"^  (\w+)", page, re.MULTILINE)) == sorted(get_command(app).commands)
