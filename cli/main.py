"""The `resultql` command. Each command imports what it needs when run, so `--help` is instant."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from .failures import Exit, Failure, translated

if TYPE_CHECKING:
    from .source import Source


TABLE_ROWS = 50

LANGUAGE = """\b
A query is a list of conditions, all of which must hold. Quote it for the shell:
  'status:FAILURE name:billing.* -worker:celery@a age<2h'
  '(queue:high OR duration>5s) traceback:"card declined" done:yesterday'
"""
EXIT_CODES = """\b
Exit codes:
  0  success
  1  query or show found nothing
  2  a bad query, option or setting
  3  Redis is unreachable or refused
"""


def _together[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _remember(context: click.Context, option: click.Parameter, value: Any) -> None:
    """Options for the store may come before the command's name or after it."""
    if value:
        context.ensure_object(dict)[option.name] = value


def _store_option(*names: str, **details: Any) -> Callable[[Any], Any]:
    return click.option(*names, callback=_remember, expose_value=False, **details)


def _query_words(context: click.Context, _: click.Parameter, words: tuple[str, ...]) -> Any:
    """Click lets unknown options through, so that `-worker:a` can be a condition."""
    for word in words:
        if word == "-h":
            click.echo(context.get_help())
            context.exit()
        if re.fullmatch(r"-\w|--\w[\w-]*(=.*)?", word):
            known = [name for each in context.command.params for name in each.opts if "-" in name]
            raise click.NoSuchOption(word.partition("=")[0], possibilities=known, ctx=context)
    return words


store_options = _together(
    _store_option("--url", metavar="URL", help="The Redis to read. Default: $RESULTQL_URL."),
    _store_option(
        "--settings", metavar="MODULE", help="Django settings. Default: $DJANGO_SETTINGS_MODULE."
    ),
    _store_option("--prefix", help="The store's KEY_PREFIX."),
    _store_option("--tag", "tags", multiple=True, help="A custom tag that is not indexed."),
    _store_option("--driver", metavar="NAME", help="The DRIVER to read with."),
    _store_option(
        "--timezone",
        metavar="ZONE",
        help="For reading and showing times. Default: Django's, or UTC.",
    ),
)
words_argument = click.argument("words", nargs=-1, metavar="[QUERY]...", callback=_query_words)
groups_option = click.option("--groups", is_flag=True, help="Read group results, not tasks.")
format_option = click.option(
    "--format",
    type=click.Choice(["table", "jsonl", "csv"], case_sensitive=False),
    default="table",
    show_default=True,
)
columns_option = click.option("--columns", metavar="FIELD,...", help="The fields to print.")
order_options = _together(
    click.option("--sort", metavar="[-]FIELD,...", help="The order. Default: newest first."),
    click.option(
        "--limit",
        type=click.IntRange(0, 2**53),
        metavar="N",
        help=f"At most N rows, or 0 for all. Default: {TABLE_ROWS} in a table, otherwise all.",
    ),
)
SEARCHING: dict[str, Any] = {
    "context_settings": {"ignore_unknown_options": True, "help_option_names": ["--help"]},
    "epilog": LANGUAGE,
}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with translated():
            return super().invoke(ctx)


def _source(groups: bool = False) -> Source:
    from .source import locate

    return locate(groups=groups, **click.get_current_context().ensure_object(dict))


@click.group(
    "resultql",
    cls=_Commands,
    epilog=f"{LANGUAGE}\n{EXIT_CODES}",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@store_options
@click.version_option(package_name="resultql")
def main() -> None:
    """Query the Celery results that ResultQL keeps in Redis."""


@main.command(**SEARCHING)
@_together(words_argument, columns_option, order_options, format_option, groups_option)
@store_options
def query(
    words: tuple[str, ...],
    columns: str | None,
    sort: str | None,
    limit: int | None,
    format: str,
    groups: bool,
) -> None:
    """List the results that match."""
    from . import output, queries

    source, printer = _source(groups), output.printer(format)
    text, names = source.text(words), printer.columns(source, columns)
    capped = limit is None and format == "table"
    # One row more than is shown tells whether there are others.
    listing = queries.listing(source, text, names, sort, TABLE_ROWS + 1 if capped else limit)
    rows = source.rows(listing)
    if not printer.print(source, names, rows, TABLE_ROWS if capped else None):
        raise Failure(Exit.NOTHING, source.nothing_matches(text))
    if capped and next(rows, None):
        output.note(f"These are the first {TABLE_ROWS}. For more, use --limit.")


@main.command(**SEARCHING)
@_together(words_argument, groups_option, store_options)
def count(words: tuple[str, ...], groups: bool) -> None:
    """Count the results that match."""
    from . import queries

    source = _source(groups)
    [row] = source.rows(queries.count(source, source.text(words)))
    click.echo(row["count"])


@main.command(**SEARCHING)
@words_argument
@click.option(
    "--by",
    default="name",
    show_default=True,
    metavar="FIELD,...",
    help="What to group by: fields, or minute, hour, day, week or month.",
)
@_together(format_option, store_options)
def stats(words: tuple[str, ...], by: str, format: str) -> None:
    """Show counts, failures and durations, by task name."""
    from . import output, queries

    source = _source()
    summary = queries.summary(source, text := source.text(words), by)
    if not output.printer(format).print(source, list(summary.output), source.rows(summary)):
        output.note(source.nothing_matches(text))


@main.command(**SEARCHING)
@_together(words_argument, order_options)
@click.option("--count", is_flag=True, help="Explain counting the results, not listing them.")
@click.option("--analyze", is_flag=True, help="Run it, and add actual rows and times.")
@click.option("--verbose", is_flag=True, help="Add the IR and the rejected plans.")
@click.option("--format", type=click.Choice(["text", "json"], case_sensitive=False), default="text")
@_together(groups_option, store_options)
def explain(
    words: tuple[str, ...],
    sort: str | None,
    limit: int | None,
    count: bool,
    groups: bool,
    **options: Any,
) -> None:
    """Show the plan for a query."""
    from resultql.compiler import engine

    from . import output, queries

    source = _source(groups)
    text, names = source.text(words), output.printer("table").columns(source, None)
    listing = queries.listing(source, text, names, sort, TABLE_ROWS if limit is None else limit)
    relation = queries.count(source, text) if count else listing
    output.paragraph(engine.explain(source.store, relation, **options))


@main.command()
@click.argument("id")
@_together(format_option, groups_option, store_options)
def show(id: str, format: str, groups: bool) -> None:
    """Show one result in full."""
    from . import output, queries

    source = _source(groups)
    # An id can be any text, so spaces that came with a paste are dropped only as a second try.
    for candidate in (id, id.strip()):
        if row := next(source.rows(queries.by_id(source, candidate)), None):
            return output.printer(format).print_one(source, {x: row[x] for x in source.fields})
    raise Failure(Exit.NOTHING, f"There is no {source.scan.schema.name} with the id {id!r}.")


@main.command(**SEARCHING)
@_together(words_argument, columns_option)
@click.option("--limit", type=click.IntRange(0), metavar="N", help="Stop after N rows.")
@_together(format_option, store_options)
def tail(words: tuple[str, ...], columns: str | None, limit: int | None, format: str) -> None:
    """Follow the results that match as they change, until Ctrl-C."""
    from . import follow, output

    source, printer = _source(), output.printer(format)
    names = printer.columns(source, columns)
    changes = follow.matches(source, source.text(words), names, output.note)
    printer.print_batches(source, names, changes, limit or None)


@main.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), help="For the admin. Default: 8000, or any if taken."
)
@click.option(
    "--rows",
    type=click.IntRange(0, 10_000_000),
    default=20_000,
    show_default=True,
    help="Results of history to load.",
)
def demo(port: int | None, rows: int) -> None:
    """Run a Redis, a worker and the admin on made-up data."""
    from .demo.run import run

    run(port, rows)
