"""What a command reads: a table, found from the options or from Django's settings."""

import difflib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import click
from rich.cells import cell_len

from resultql.celery_integration import search
from resultql.compiler import engine, ir
from resultql.compiler.language import SearchError, parser
from resultql.compiler.language.printer import unparse
from resultql.compiler.language.vocabulary import Reading
from resultql.storage.config import PARSERS, Config
from resultql.storage.errors import ConfigError
from resultql.storage.record import Row
from resultql.storage.store import Store

from .failures import Exit, Failure

# Someone is waiting, so give up long before a worker would.
RETRY_FOR, SOCKET_TIMEOUT = 0.5, 3.0
PAYLOADS = frozenset({"result", "meta", "task_args", "task_kwargs"})  # stored serialized
EXCERPT = 36  # characters of a bad query to show on each side of the fault


@dataclass(frozen=True)
class Source:
    store: Store
    scan: ir.Scan
    zone: tzinfo

    @property
    def fields(self) -> list[str]:
        schema = self.scan.schema
        return [field.name for field in schema.fields] + [span.name for span in schema.spans]

    def field(self, name: str, *others: str) -> str:
        """The field that a name stands for, as in a query. `others` are accepted too."""
        name, aliases = name.strip().lower(), search.aliases(self.scan.schema)
        known = [*self.fields, *others]
        if name in known or name in aliases:
            return aliases.get(name, name)
        close = difflib.get_close_matches(name, [*known, *aliases], n=1)
        fix = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(known)}."
        raise Failure(Exit.USAGE, f"{name!r} is not a field. {fix}")

    def text(self, words: Sequence[str]) -> str:
        """The query in a command's arguments."""
        return " ".join(map(self._requoted, words) if len(words) > 1 else words)

    def _requoted(self, word: str) -> str:
        """Give `traceback:"card declined"` back the quotes that the shell took from it."""
        phrase = re.fullmatch(r"""(-?(\w+):)([^"'\\]+ [^"'\\]+)""", word)
        if not phrase or not search.is_plain(phrase[3], self.scan.schema):
            return word
        term = search.vocabulary(self.scan.schema).terms.get(phrase[2].lower())
        textual = term and term.reading in (Reading.SUBSTRING, Reading.EXACT)
        return f'{phrase[1]}"{phrase[3]}"' if textual else word

    def predicate(self, text: str) -> ir.Expr:
        try:
            return search.predicate(text, self.scan, zone=self.zone, now=datetime.now(UTC))
        except SearchError as error:
            raise Failure(Exit.USAGE, f"{error}\n{_pointer(text, error)}") from None

    def rows(self, query: ir.Relation) -> Iterator[Row]:
        return iter(engine.stream(self.store, query))

    def nothing_matches(self, text: str) -> str:
        if not search.is_plain(text, self.scan.schema):
            return f"No results match {unparse(parser.parse(text))}"
        if not text.strip():
            return "There are no results."
        return "No results contain that text."


def locate(
    *,
    groups: bool,
    url: str | None = None,
    settings: str | None = None,
    prefix: str | None = None,
    tags: Sequence[str] = (),
    driver: str | None = None,
    timezone: str | None = None,
) -> Source:
    """An option outranks the environment, and a URL outranks Django's settings."""
    if not (url or settings) and not (url := os.environ.get("RESULTQL_URL")):
        settings = os.environ.get("DJANGO_SETTINGS_MODULE")
    if not (url or settings):
        fix = "Give --url redis://host:6379/0, or --settings with your Django settings module."
        raise Failure(Exit.USAGE, f"Where are the results? {fix}")
    config, usual_zone = _from_django(settings) if settings else (Config(), "UTC")
    zone = _zone(timezone or usual_zone)
    given = {
        "URL": url and url.strip().removeprefix("resultql+"),
        "KEY_PREFIX": prefix,
        "DRIVER": driver,
        "TAGS": [*config.tags, *(name.strip() for each in tags for name in each.split(","))],
    }
    for key, value in given.items():
        if value:
            config = _with_setting(config, key, value)
    options = {"socket_timeout": SOCKET_TIMEOUT, **config.options}
    store = _with_stored_tags(Store(replace(config, retry_for=RETRY_FOR, options=options)))
    return Source(store, ir.Scan((store.groups if groups else store.tasks).schema), zone)


def _with_setting(config: Config, key: str, value: object) -> Config:
    try:
        return replace(config, **{key.lower(): PARSERS[key](value)})  # type: ignore[arg-type]
    except ValueError as error:
        raise ConfigError(f"{key} {error}") from None


def _from_django(module: str) -> tuple[Config, str]:
    """Only the settings are read: no app is loaded."""
    from django.conf import settings

    from resultql.celery_integration.settings import django_config

    os.environ["DJANGO_SETTINGS_MODULE"] = module
    sys.path.insert(0, os.getcwd())  # as manage.py would
    try:
        zone = settings.TIME_ZONE
    except Exception as error:  # a settings module can raise anything
        problem = f"Cannot load the settings {module!r}: {type(error).__name__}: {error}"
        raise Failure(Exit.USAGE, problem) from None
    return django_config(), zone or "UTC"


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        known = {each.lower(): each for each in available_timezones()}
    if (key := name.strip().lower()) in known:
        return ZoneInfo(known[key])
    raise Failure(Exit.USAGE, f"{name!r} is not a time zone. Write it like Europe/Paris or UTC.")


def _with_stored_tags(store: Store) -> Store:
    """The store, knowing also the custom tags that its indexes keep."""
    config, table = store.config, store.tasks
    layout = table.layouts(table.partitions[:1])[0]
    if layout is None:
        where = f"{store.server.address} under the prefix {config.key_prefix!r}"
        click.echo(f"No task has been stored at {where}.", err=True)
        return store
    stored = (alias[2:] for alias in layout.watched if alias.startswith("t_"))
    tags = tuple(dict.fromkeys((*config.tags, *stored)))
    return store if tags == config.tags else Store(replace(config, tags=tags))


def _pointer(text: str, error: SearchError) -> str:
    """The query around the fault, with carets beneath."""
    line = "".join(letter if letter.isprintable() else " " for letter in text)
    first, end = max(error.start - EXCERPT, 0), min(error.end, error.start + EXCERPT)
    before, fault = "  " + "…" * (first > 0) + line[first : error.start], line[error.start : end]
    after = line[end : end + EXCERPT] + "…" * (end + EXCERPT < len(line))
    return f"{before}{fault}{after}\n{' ' * cell_len(before)}{'^' * max(cell_len(fault), 1)}"
