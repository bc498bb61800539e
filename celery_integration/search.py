"""The query language's words for tasks and groups, and the way in to it."""

from datetime import datetime, tzinfo
from functools import lru_cache

from resultql.compiler import ir
from resultql.compiler.language import SearchError, parser, syntax
from resultql.compiler.language.lowering import lower
from resultql.compiler.language.vocabulary import Reading, Term, Vocabulary
from resultql.storage.schema import GROUPS, READY_STATES, TASKS, Field, Kind, Schema

STATES = READY_STATES | {"PENDING", "RECEIVED", "STARTED", "RETRY", "REJECTED", "IGNORED"}

SHORT_NAMES = {
    "status": "status",
    "state": "status",
    "name": "task_name",
    "periodic": "periodic_task_name",
    "args": "task_args",
    "kwargs": "task_kwargs",
    "created": "date_created",
    "started": "date_started",
    "done": "date_done",
}
SUBSTRINGS = ("task_args", "task_kwargs", "result", "traceback", "meta")
SEARCHED = {
    TASKS.name: ("task_name", "task_id", "status", "task_args", "task_kwargs"),
    GROUPS.name: ("group_id",),
}


def predicate(text: str, scan: ir.Scan, *, zone: tzinfo, now: datetime) -> ir.Expr:
    """What the text asks for. Dates are read in `zone`. Raises SearchError."""
    parser.check_length(text)
    query = _admin_search(text) if is_plain(text, scan.schema) else _parsed(text, scan.schema)
    return lower(query, vocabulary(scan.schema), zone=zone, now=now)


def is_plain(text: str, schema: Schema) -> bool:
    """Whether it is an ordinary admin search: not too long, and with no field, even misspelt."""
    if len(text) > parser.MAX_LENGTH:
        return False
    return not any(vocabulary(schema).recognises(name) for name, _ in parser.fields_in(text))


def _parsed(text: str, schema: Schema) -> syntax.Query:
    """A misspelt field is reported before bad syntax, as the text may be no query at all."""
    known = vocabulary(schema)
    try:
        return parser.parse(text)
    except SearchError:
        for name, place in parser.fields_in(text):
            if name not in known.terms and known.recognises(name):
                raise known.unknown_field(name, place) from None
        raise


def _admin_search(text: str) -> syntax.Query:
    if not text.strip():
        return syntax.All(())
    from django.utils.text import smart_split, unescape_string_literal  # slow, and needs no set-up

    words = (
        unescape_string_literal(word) if word[0] in "\"'" and word[0] == word[-1] else word
        for word in smart_split(text)
    )
    return syntax.All(tuple(syntax.Word(str(word)) for word in words))


@lru_cache(maxsize=16)
def vocabulary(schema: Schema) -> Vocabulary:
    scan = ir.Scan(schema)
    terms = {field.name: _term(field, scan) for field in schema.fields}
    terms |= {span.name: Term(scan.column(span.name), Reading.SPAN) for span in schema.spans}
    terms["age"] = Term(scan.column("date_done"), Reading.AGE, nullable=False)
    short = {alias: terms[name] for alias, name in aliases(schema).items()}
    return Vocabulary(short | terms, tuple(terms[name] for name in SEARCHED[schema.name]))


def aliases(schema: Schema) -> dict[str, str]:
    """The other names of a table's fields."""
    short = {alias: name for alias, name in SHORT_NAMES.items() if name in schema.by_name}
    return {"id": schema.key, "pk": schema.key, **short}


def _term(field: Field, scan: ir.Scan) -> Term:
    column = scan.column(field.name)
    if field.name == "status":
        return Term(column, Reading.CASELESS, field.nullable, STATES)
    text = Reading.SUBSTRING if field.name in SUBSTRINGS else Reading.EXACT
    readings = {Kind.TEXT: text, Kind.TIMESTAMP: Reading.MOMENT, Kind.INTEGER: Reading.NUMBER}
    return Term(column, readings[field.kind], field.nullable)
