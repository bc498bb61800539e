"""Measure ResultQL and its peers side by side, and print the figures as Markdown.

The run fails if answers differ. A target that is missed is only reported.
"""

import argparse
import json
import re
import sys
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

from . import report, runner
from .dataset import SHAPES, Dataset
from .operations import SECTIONS
from .subjects import SUBJECTS


def size(text: str) -> int:
    if (rows := int(text.replace(",", ""))) < 1000:
        raise argparse.ArgumentTypeError("a size is at least 1,000")
    return rows


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--sizes", nargs="+", type=size, default=[10_000, 100_000, 1_000_000], metavar="ROWS")
    add("--shapes", nargs="+", choices=SHAPES, default=["steady"])
    add("--subjects", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    add("--only", type=pattern, default="", metavar="PATTERN", help="sought in 'section: work'")
    add("--json", type=Path, metavar="FILE", help="also write the figures there")
    add("--keep", type=Path, metavar="FOLDER", help="save loaded data, and reuse it the same day")
    add("--budget", type=float, default=0.1, metavar="SECONDS", help="to spend on repetitions")
    add("--cutoff", type=float, default=3, metavar="SECONDS", help="to wait for a peer")
    options = parser.parse_args()

    operations = [
        operation
        for title, section in SECTIONS.items()
        for operation in section
        if options.only.search(f"{title}: {operation.name}")
        and not set(options.subjects).isdisjoint(operation.subjects)
    ]
    if not operations:
        parser.error(f"no operation of these subjects matches {options.only.pattern!r}")
    needed = {key for operation in operations for key in operation.subjects} & {*options.subjects}
    if keep := options.keep and options.keep.resolve():
        keep.mkdir(parents=True, exist_ok=True)
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)

    print(report.preface(needed))
    runs = []
    for shape, rows in product(options.shapes, options.sizes):
        subjects = [subject() for key, subject in SUBJECTS.items() if key in needed]
        data, limits = (
            Dataset(shape, rows, midnight),
            {"budget": options.budget, "cutoff": options.cutoff},
        )
        runs.append(runner.run(data, subjects, operations, keep=keep, **limits))
        print(report.markdown(runs[-1]), flush=True)
        if options.json:
            options.json.write_text(json.dumps([report.plain(run) for run in runs], indent=1))
    return any(run.faults for run in runs)


if __name__ == "__main__":
    sys.exit(main())
