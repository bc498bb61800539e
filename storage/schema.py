"""The two tables, and the part that each field plays in the indexes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

type Derivation = tuple[str, Callable[[str], str | None]]  # from which field, and how

OWN_ID = "<the record's own id>"


class Kind(Enum):
    TEXT = auto()
    INTEGER = auto()
    TIMESTAMP = auto()


class Role(Enum):
    PAYLOAD = auto()  # only in the record
    KEY = auto()  # the primary key: part of the record's name
    TAG = auto()  # text with few distinct values: coded, counted, and a sorted set per value
    NUMBER = auto()  # a date or an integer with a column of its own
    SEARCHED = auto()  # a column of its text as the record has it


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    alias: str  # its name in the record's hash
    kind: Kind = Kind.TEXT
    role: Role = Role.PAYLOAD
    nullable: bool = True
    common: str | None = None  # a tag value too frequent to be worth a sorted set
    usual: str | None = None  # the payload of most rows, which is abbreviated; or OWN_ID
    derived: Derivation | None = None  # written along with its source, unless a write gives it

    @property
    def has_text_column(self) -> bool:
        """Whether the pages hold it as text, apart from the cells."""
        return self.role in (Role.SEARCHED, Role.KEY)


@dataclass(frozen=True)
class Span:
    """A computed field: `end - start` where the tag `when` is one of `among`, otherwise null."""

    name: str
    start: str
    end: str
    when: str
    among: frozenset[str]


@dataclass(frozen=True, eq=False)
class Schema:
    name: str
    fields: tuple[Field, ...]
    order: str  # the date that scores the sorted sets
    spans: tuple[Span, ...] = ()
    internal: tuple[Field, ...] = ()  # in the record for its writers, and in no query or model

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in (*self.fields, *self.internal, VERSION)}

    @cached_property
    def texts(self) -> dict[str, str]:
        """The alias of each text field."""
        return {field.name: field.alias for field in self.fields if field.kind is Kind.TEXT}

    @cached_property
    def usuals(self) -> list[tuple[str, str]]:
        """By alias."""
        return [(field.alias, field.usual) for field in self.fields if field.usual]

    @cached_property
    def key(self) -> str:
        return self.having(Role.KEY)[0].name

    @cached_property
    def derivations(self) -> list[tuple[str, Derivation]]:
        return [(field.name, field.derived) for field in self.fields if field.derived]

    def having(self, role: Role) -> list[Field]:
        return [field for field in self.fields if field.role is role]

    def with_tags(self, names: tuple[str, ...]) -> Schema:
        custom = (Field(name, f"t_{name}", role=Role.TAG) for name in names)
        return replace(self, fields=(*self.fields, *custom))


# Every write gives its record a new random version, which conditional writes compare.
VERSION = Field("_version", "v", nullable=False)

# The token of the call that a task's row describes, and those of the calls that it has superseded.
CALL, EARLIER_CALLS = Field("_call", "ca"), Field("_earlier_calls", "ec")

READY_STATES = frozenset({"SUCCESS", "FAILURE", "REVOKED"})

_RAISED = re.compile(r"^ +File .*\n(?: .*\n)*([\w.<>]{1,200})(?::|$)", re.MULTILINE)


def exception_in(traceback: str) -> str | None:
    """The class of the last exception in a traceback, without its module."""
    names = _RAISED.findall(traceback[-8192:])
    return names[-1].rpartition(".")[2] if names else None


_SHARED = (
    Field("content_type", "ct", role=Role.SEARCHED, nullable=False, usual="application/json"),
    Field("content_encoding", "ce", role=Role.SEARCHED, nullable=False, usual="utf-8"),
    Field("result", "r", role=Role.SEARCHED),
    Field("date_created", "c", Kind.TIMESTAMP, Role.NUMBER, nullable=False),
    Field("date_done", "d", Kind.TIMESTAMP, Role.NUMBER, nullable=False),
)

TASKS = Schema(
    "task",
    (
        Field("task_id", "id", role=Role.KEY, nullable=False),
        Field("status", "s", role=Role.TAG, nullable=False, common="SUCCESS"),
        Field("task_name", "n", role=Role.TAG),
        Field("periodic_task_name", "p", role=Role.TAG),
        Field("worker", "w", role=Role.TAG),
        Field("queue", "q", role=Role.TAG, common="celery"),
        Field("exception", "e", role=Role.TAG, derived=("traceback", exception_in)),
        Field("task_args", "a", role=Role.SEARCHED),
        Field("task_kwargs", "k", role=Role.SEARCHED),
        Field("parent_id", "pi", role=Role.SEARCHED),
        Field("group_id", "gi", role=Role.SEARCHED),
        Field("root_id", "ri", role=Role.SEARCHED, usual=OWN_ID),
        *_SHARED,
        Field("date_started", "b", Kind.TIMESTAMP, Role.NUMBER),
        Field("retries", "y", Kind.INTEGER, Role.NUMBER),
        Field("eta", "et", Kind.TIMESTAMP, Role.SEARCHED),
        Field("traceback", "tb", role=Role.SEARCHED),
        Field("meta", "m", role=Role.SEARCHED, usual='{"children": []}'),
    ),
    order="date_done",
    spans=(Span("duration", "date_started", "date_done", "status", READY_STATES),),
    internal=(CALL, EARLIER_CALLS),
)

GROUPS = Schema(
    "group",
    (Field("group_id", "id", role=Role.KEY, nullable=False), *_SHARED),
    order="date_done",
)

# Names that a custom tag would hide: fields, words of the query language, model attributes, and
# the admin's URL parameters.
RESERVED_NAMES = frozenset(
    (
        *TASKS.by_name,
        *("id", "pk", "duration", "age", "state", "name", "periodic", "args", "kwargs"),
        *("created", "started", "done", "objects", "save", "delete", "check", "clean", "as_dict"),
        *("q", "p", "o", "e", "all", "slow", "stuck"),
    )
)
