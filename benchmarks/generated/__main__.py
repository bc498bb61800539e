"""Time generated ORM queries on ResultQL and on django-celery-results with PostgreSQL.

The run fails if answers differ or a query raises an error.
"""

import argparse
import sys
from pathlib import Path

from .. import regret
from . import plans, report
from .grammar import NAMED
from .queries import Template, generate, named
from .stores import Stores, running
from .timing import Limits, measure


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.generated", description=__doc__)
    add = parser.add_argument
    add("--seed", nargs="+", type=int, default=[1], help="one or several")
    add("--size", type=int, default=20_000, metavar="ROWS")
    add("--queries", type=int, default=200, help="for each seed")
    add("--data", type=Path, metavar="FOLDER", help="save the loaded data there, or reuse it")
    add("--only", nargs="+", metavar="LABEL", help=f"such as 12, 7.12 or {', '.join(NAMED)}")
    add("--plans", action="store_true", help="print each query with its analysed plans")
    add("--regret", action="store_true", help="time every candidate plan, and not PostgreSQL")
    add("--load-only", action="store_true", help="fill the folder of --data and stop")
    add("--budget", type=float, default=1, metavar="SECONDS", help="to spend on repetitions")
    add("--timeout", type=float, default=20, metavar="SECONDS", help="for any one query")
    options = parser.parse_args()
    if options.size < 100 or options.queries < 0 or options.timeout <= 0:
        parser.error("--size is at least 100, --queries at least 0, and --timeout above 0")
    try:
        options.templates = chosen_templates(options)
    except ValueError:
        parser.error(f"a label is a number, a seed and a number, or one of {', '.join(NAMED)}")
    return options


def chosen_templates(options: argparse.Namespace) -> list[Template]:
    """A label that is only a number stands for the query of that number in every seed."""
    labels = options.only or [*NAMED, *map(str, range(1, options.queries + 1))]
    generated = []
    for label in (each for each in labels if each not in NAMED):
        seed, _, number = label.rpartition(".")
        generated += [(each, int(number)) for each in ([int(seed)] if seed else options.seed)]
    return [
        *(template for template in named() if template.label in labels),
        *(generate(seed, number) for seed, number in sorted({*generated})),
    ]


def compare_with_peer(stores: Stores, options: argparse.Namespace) -> int:
    measurements = []
    for each in measure(stores, options.templates, Limits(options.budget, options.timeout)):
        measurements.append(each)
        print(report.entry(each), file=sys.stdout if options.plans else sys.stderr, flush=True)
        if options.plans and not each.fault:
            print(plans.explain(stores, each.warm.typical_query, options.timeout), end="\n\n")
    print(report.markdown(measurements))
    return any(each.fault for each in measurements)


def main() -> int:
    options = parse_arguments()
    with running(options.size, options.data and options.data.resolve()) as stores:
        print(f"## {options.size:,} results\n", flush=True)
        if options.load_only:
            return 0
        if not options.regret:
            return compare_with_peer(stores, options)
        found = list(plans.comparisons(stores, options.templates, options.timeout))
        print(regret.summary(found, report.WORST) if found else "No query needed a plan.")
        return 0


if __name__ == "__main__":
    sys.exit(main())
