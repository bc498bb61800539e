import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from resultql.storage.audit import Drift, audit, shortfall
from resultql.storage.errors import StoreError
from resultql.storage.rebuild import rebuild
from resultql.storage.table import Table

from ...conf import get_store

PROGRESS_EVERY = 2.0  # seconds; whole lines, so that a deploy log shows them too
EXAMPLES = 5


class Command(BaseCommand):
    help = (
        "Build the indexes that the settings ask for from the records, and remove all others. "
        "Workers and queries carry on meanwhile, and it is safe to interrupt."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--check",
            action="store_true",
            help="Change nothing. Report where indexes and records differ, and exit with 1 if so.",
        )

    def handle(self, *args: Any, check: bool, verbosity: int, **options: Any) -> None:
        self.verbosity = verbosity
        tables = get_store().tables.values()
        try:
            if not check:
                for table in tables:
                    self.say(table, f"{rebuild(table, self.progress(table)):,} indexed.")
            elif sum(map(self.inspect, tables)):
                raise CommandError("The indexes need a rebuild. Run this again without --check.")
        except StoreError as error:
            raise CommandError(error) from error

    def inspect(self, table: Table) -> bool:
        """Whether anything is amiss."""
        found: defaultdict[Drift, set[str]] = defaultdict(set)
        if problem := shortfall(table):
            self.say(table, f"{problem}.", level=0)
        for finding in audit(table, self.progress(table)):
            found[finding.drift].add(finding.subject)
        for drift, subjects in found.items():
            examples = ", ".join(repr(subject[:100]) for subject in sorted(subjects)[:EXAMPLES])
            self.say(table, f"{drift.value}: {len(subjects):,}, such as {examples}.", level=0)
        if not (amiss := bool(problem or found.keys() - {Drift.UNCHECKED})):
            self.say(table, "no drift.")
        return amiss

    def progress(self, table: Table) -> Callable[[int], None]:
        done, shown_at = 0, time.monotonic()

        def advance(rows: int) -> None:
            nonlocal done, shown_at
            done += rows
            if time.monotonic() - shown_at >= PROGRESS_EVERY:
                shown_at = time.monotonic()
                self.say(table, f"{done:,} so far")

        return advance

    def say(self, table: Table, text: str, level: int = 1) -> None:
        if self.verbosity >= level:
            self.stdout.write(f"{table.schema.name.title()}s: {text}")
            self.stdout.flush()
