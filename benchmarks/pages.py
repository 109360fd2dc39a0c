"""Rewrites the tables of the benchmark pages, each from the command above it.

python -m benchmarks.pages [PAGE...]              from stored results; marks those that are outdated
python -m benchmarks.pages [PAGE...] --measure    measures what is outdated or missing: up to ten hours
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks.store import MARK, NOT_MEASURED_STATUS, STORED_ONLY

ROOT = Path(__file__).parents[1]
SECTION = re.compile(rf"^    python (-m benchmarks\..*)\n\n((?:\|.*\n)+)(?:\n{MARK} .*\n)?", re.MULTILINE)
NOT_MEASURED = f"{MARK} This table is outdated: its command now asks for results that have not been measured."


def refreshed(page: str, measure: bool = False) -> str:
    """`page` with every table rewritten. One whose results are missing is kept, and marked."""
    environment = os.environ | {STORED_ONLY: "" if measure else "1", "PYTHONUTF8": "1"}

    def section(match: re.Match[str]) -> str:
        command = [sys.executable, *shlex.split(match[1])]
        try:
            table = subprocess.check_output(command, encoding="utf-8", env=environment).strip()
        except subprocess.CalledProcessError as error:
            if error.returncode != NOT_MEASURED_STATUS:
                raise
            table = f"{match[2]}\n{NOT_MEASURED}"
        return f"    python {match[1]}\n\n{table}\n"

    return SECTION.sub(section, page)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("pages", nargs="*", type=Path, metavar="PAGE", help="by default, all of them")
    options.add_argument("--measure", action="store_true")
    arguments = options.parse_args()
    for path in arguments.pages or sorted(ROOT.glob("benchmarks/*.md")):
        path.write_text(refreshed(path.read_text("utf-8"), arguments.measure), "utf-8")


if __name__ == "__main__":
    main()
