"""The structure of the page's JavaScript."""

import re
from graphlib import TopologicalSorter
from importlib.resources import files

STATIC = files("pyrapool.workbench") / "static"
IMPORT = re.compile(r'(?:from|import) "\./(.+?)"')


def test_the_modules_are_all_loaded_and_import_in_no_circle():
    modules = [file for file in STATIC.iterdir() if file.name.endswith(".js")]
    imports = {file.name: IMPORT.findall(file.read_text("utf-8")) for file in modules}
    TopologicalSorter(imports).prepare()  # It raises, and names the circle.
    assert {"main.js"}.union(*imports.values()) == set(imports)
