from argparse import ArgumentTypeError
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DEFAULT_DB_ALIAS, DatabaseError
from django.utils.connection import ConnectionDoesNotExist
from django.utils.dateparse import parse_datetime
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from resultql.storage.errors import StoreError

from ...conf import get_store
from ...importing.loader import Fate, Loader, Source, SourceError, Tally, Unreadable
from ...importing.sql_tables import SqlTables
from ...importing.stock_redis import StockRedis
from ...zones import to_instant


def moment(given: object) -> datetime:
    try:
        if parsed := parse_datetime(str(given).strip()):
            return to_instant(parsed)
    except ValueError, OverflowError:
        pass
    raise ArgumentTypeError(f"{given!r} is not a date such as 2026-03-02 or 2026-03-02T14:30.")


class Command(BaseCommand):
    help = (
        "Copy task and group results from django-celery-results' tables or from Celery's own Redis "
        "backend. It can be run again: it never replaces a newer state or changes its source."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        add, source = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
        source("--database", default=DEFAULT_DB_ALIAS, help="The database that has the tables.")
        source("--from-redis", metavar="URL", help="Read Celery's Redis backend at this URL.")
        add("--key-prefix", default="", help="That backend's global_keyprefix, if it has one.")
        add("--since", metavar="DATE", help="Only results done at or after this date or time.")
        add("--dry-run", action="store_true", help="Read and count, but write nothing.")

    def handle(self, *args: Any, dry_run: bool, **options: Any) -> None:
        try:
            tallies = self.copy(self.source(**options), dry_run, options["verbosity"])
        except (ArgumentTypeError, SourceError, ConnectionDoesNotExist) as error:
            raise CommandError(error) from error
        except (StoreError, DatabaseError) as error:
            raise CommandError(f"{error} Whatever was imported stays; run it again.") from error
        if options["verbosity"]:
            self.summarize(tallies, dry_run)

    def source(
        self, database: str, from_redis: str | None, key_prefix: str, since: Any, **others: Any
    ) -> Source:
        since = None if since is None else moment(since)
        if from_redis is not None:
            return StockRedis(from_redis, key_prefix, since)
        if key_prefix:
            raise CommandError("--key-prefix goes with --from-redis.")
        return SqlTables(database, since)

    def copy(self, source: Source, dry_run: bool, verbosity: int) -> dict[str, Tally]:
        tallies = {}
        shown = bool(verbosity) and self.stderr.isatty()
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        console = Console(file=self.stderr._out)
        progress = Progress(*columns, console=console, transient=True)
        with progress if shown else nullcontext():
            for name, table in get_store().tables.items():
                total = source.count(table.schema) if shown else None
                bar = progress.add_task(f"{name.title()}s", total=total)
                loader = Loader(table, partial(self.report, console, name), dry_run)
                tallies[name] = loader.load(
                    source.rows(table.schema), partial(progress.advance, bar)
                )
        return tallies

    def report(self, console: Console, kind: str, row: Unreadable) -> None:
        reason = repr(row.reason[:300])[1:-1]  # it may quote the row, control characters and all
        console.out(f"Skipped {kind} {row.id!r}: {reason}", highlight=False)

    def summarize(self, tallies: dict[str, Tally], dry_run: bool) -> None:
        verb = "would be imported" if dry_run else "imported"
        for name, tally in tallies.items():
            line = (
                f"{name.title()}s: {tally[Fate.IMPORTED]:,} {verb}, "
                f"{tally[Fate.KEPT]:,} already up to date, {tally[Fate.UNREADABLE]:,} unreadable."
            )
            if mended := tally[Fate.MENDED]:
                line += f" {mended:,} {'would be' if dry_run else 'were'} rid of \\u escapes."
            self.stdout.write(line)
