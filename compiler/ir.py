"""The typed intermediate representation: what a query means, and nothing of how it is run.

    TaskResult.objects.filter(status="FAILURE").exclude(worker="a").values("task_id")[:10]

is lowered to

    Limit 10
    └─ Project task_id
       └─ Sort date_done DESC
          └─ Filter status = 'FAILURE' AND NOT (worker = 'a' AND worker IS NOT NULL)
             └─ Scan task

Nodes are frozen, and check their operands when built, so an ill-typed tree cannot exist.
Predicates follow SQL: they are true, false or null, and a filter keeps only the true.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from enum import Enum
from functools import cached_property
from typing import Any

from resultql.storage.schema import Schema

from .errors import IllTyped, TooLarge
from .limits import MAX_DEPTH, MAX_IN_VALUES
from .semantics.calendar import Part, Unit
from .semantics.functions import SUBTRACT
from .semantics.types import NUMBERS, Function, Type, common_type, type_of, types_of
from .tree import Node

# Scalar expressions


@dataclass(frozen=True)
class Expr(Node):
    type: Type = field(init=False, repr=False, compare=False)
    columns: frozenset[Column] = field(init=False, repr=False, compare=False)  # that it reads
    depth: int = field(init=False, repr=False, compare=False)
    size: int = field(init=False, repr=False, compare=False)  # in nodes

    def __post_init__(self) -> None:
        operands: list[Any] = self.children()
        depth = 1 + max([operand.depth for operand in operands], default=0)
        if depth > MAX_DEPTH:
            raise TooLarge(f"The query is nested more than {MAX_DEPTH} levels deep.")
        columns = frozenset().union(*[operand.columns for operand in operands])
        size = 1 + sum([operand.size for operand in operands])
        vars(self).update(type=self._check(), columns=columns, depth=depth, size=size)

    def _check(self) -> Type:
        """The node's type. Raises IllTyped if it has none."""
        raise NotImplementedError


def _require(expr: Expr, *allowed: Type) -> Type:
    if expr.type not in allowed and expr.type is not Type.NULL:
        raise IllTyped(f"Expected {' or '.join(map(str, allowed))}, not {expr.type}.")
    return expr.type


@dataclass(frozen=True)
class Column(Expr):
    """A column of the input of the relation that holds this expression."""

    name: str
    declared: Type

    def __post_init__(self) -> None:
        vars(self).update(type=self.declared, columns=frozenset({self}), depth=1, size=1)

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Literal(Expr):
    value: Any
    declared: Type = Type.NULL  # needed only to give a null a type

    def __post_init__(self) -> None:
        actual = type_of(self.value)
        if Type.NULL not in (actual, self.declared) and actual is not self.declared:
            raise IllTyped(f"{self.value!r} is not of type {self.declared}.")
        kind = self.declared if actual is Type.NULL else actual
        value = self.value.astimezone(UTC) if actual is Type.TIMESTAMP else self.value
        vars(self).update(
            value=value, declared=kind, type=kind, columns=frozenset(), depth=1, size=1
        )


TRUE, FALSE, UNKNOWN = Literal(True), Literal(False), Literal(None, Type.BOOLEAN)


@dataclass(frozen=True)
class Call(Expr):
    function: Function
    arguments: tuple[Expr, ...]

    def _check(self) -> Type:
        types = [argument.type for argument in self.arguments]
        if (result := self.function.returns(*types)) is None:
            raise IllTyped(f"There is no {self.function.name}({', '.join(map(str, types))}).")
        return result


@dataclass(frozen=True)
class Case(Expr):
    """The value of the first branch whose condition is true."""

    branches: tuple[tuple[Expr, Expr], ...]
    default: Expr
    label: str = field(default="", compare=False)  # the computed field that it spells out, if any

    def _check(self) -> Type:
        for condition, _ in self.branches:
            _require(condition, Type.BOOLEAN)
        return common_type(self.default.type, *(value.type for _, value in self.branches))


@dataclass(frozen=True)
class Local(Expr):
    """What the clocks of a zone read at an instant: SQL's AT TIME ZONE."""

    operand: Expr
    zone: tzinfo

    def _check(self) -> Type:
        _require(self.operand, Type.TIMESTAMP)
        return Type.LOCAL


@dataclass(frozen=True)
class Trunc(Expr):
    unit: Unit
    operand: Expr

    def _check(self) -> Type:
        return _require(self.operand, *self.unit.operand_types)


@dataclass(frozen=True)
class Extract(Expr):
    part: Part
    operand: Expr

    def _check(self) -> Type:
        _require(self.operand, *self.part.operand_types)
        return self.part.type


# Predicates


class Op(Enum):
    EQ, NE, LT, LE, GT, GE = "=", "<>", "<", "<=", ">", ">="


@dataclass(frozen=True)
class Compare(Expr):
    op: Op
    left: Expr
    right: Expr

    def _check(self) -> Type:
        common_type(self.left.type, self.right.type)
        return Type.BOOLEAN


@dataclass(frozen=True)
class In(Expr):
    """False if there are no values. As in SQL, a None among them turns false into null."""

    operand: Expr
    values: frozenset[Any]

    def _check(self) -> Type:
        if len(self.values) > MAX_IN_VALUES:
            raise TooLarge(f"An IN list can hold at most {MAX_IN_VALUES:,} values.")
        if common_type(self.operand.type, *types_of(self.values)) is Type.TIMESTAMP:
            in_utc = frozenset(value and value.astimezone(UTC) for value in self.values)
            vars(self).update(values=in_utc)
        return Type.BOOLEAN


@dataclass(frozen=True)
class IsNull(Expr):
    operand: Expr

    def _check(self) -> Type:
        return Type.BOOLEAN


class Pattern(Enum):
    EQUALS, CONTAINS, STARTS, ENDS, REGEX = "EQUALS", "CONTAINS", "STARTS WITH", "ENDS WITH", "~"


@dataclass(frozen=True)
class Match(Expr):
    """A test of text against text. Only a regular expression has special characters."""

    how: Pattern
    operand: Expr
    pattern: Expr
    ignore_case: bool = False

    def _check(self) -> Type:
        _require(self.operand, Type.TEXT)
        _require(self.pattern, Type.TEXT)
        return Type.BOOLEAN


@dataclass(frozen=True)
class Not(Expr):
    operand: Expr

    def _check(self) -> Type:
        _require(self.operand, Type.BOOLEAN)
        return Type.BOOLEAN


@dataclass(frozen=True)
class Junction(Expr):
    operands: tuple[Expr, ...]

    def _check(self) -> Type:
        for operand in self.operands:
            _require(operand, Type.BOOLEAN)
        return Type.BOOLEAN


@dataclass(frozen=True)
class And(Junction):
    """True if it has no operands."""


@dataclass(frozen=True)
class Or(Junction):
    """False if it has no operands."""


# The parts of relations


@dataclass(frozen=True)
class SortKey(Node):
    expr: Expr
    descending: bool = False
    nulls_first: bool | None = None  # by default null is larger than any value

    def __post_init__(self) -> None:
        if self.nulls_first is None:
            vars(self).update(nulls_first=self.descending)


class Fold(Enum):
    COUNT, SUM, AVG, MIN, MAX = "count", "sum", "avg", "min", "max"
    PERCENTILE = "percentile"  # the first value at or past `fraction`: SQL's percentile_disc
    VAR_POP, VAR_SAMP = "var_pop", "var_samp"


@dataclass(frozen=True)
class Measure(Node):
    """An aggregate of the non-null values of `argument`, in the rows for which `where` is true."""

    fold: Fold
    argument: Expr = TRUE  # never null, so that by default rows are counted
    distinct: bool = False
    where: Expr = TRUE
    fraction: float = 0.5
    type: Type = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        _require(self.where, Type.BOOLEAN)
        if not 0 <= self.fraction <= 1:
            raise IllTyped(f"A percentile's fraction is from 0 to 1, not {self.fraction}.")
        result = Type.INTEGER if self.fold is Fold.COUNT else self.argument.type
        if self.fold in (Fold.SUM, Fold.AVG):
            _require(self.argument, *NUMBERS, Type.DURATION)
        if self.fold in (Fold.VAR_POP, Fold.VAR_SAMP):
            _require(self.argument, *NUMBERS)
        if self.fold in (Fold.AVG, Fold.VAR_POP, Fold.VAR_SAMP) and result is Type.INTEGER:
            result = Type.REAL
        vars(self).update(type=result)


type Named = tuple[tuple[str, Expr], ...]


def names_read(parts: Iterable[Expr | SortKey]) -> frozenset[str]:
    exprs = (part.expr if isinstance(part, SortKey) else part for part in parts)
    return frozenset([column.name for expr in exprs for column in expr.columns])


# Relations


@dataclass(frozen=True)
class Relation(Node):
    @cached_property
    def output(self) -> Mapping[str, Column]:
        """The columns of its rows, in order."""
        raise NotImplementedError

    @property
    def expressions(self) -> Sequence[Expr]:
        """Those that it evaluates for each row of its input."""
        return ()


def _columns(named: Iterable[tuple[str, Expr | Measure]]) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for name, source in named:
        if name in columns:
            raise IllTyped(f"Two columns are named {name!r}.")
        same = type(source) is Column and source.name == name
        columns[name] = source if same else Column(name, source.type)  # type: ignore[assignment]
    return columns


_TABLE_COLUMNS: dict[Schema, dict[str, Column]] = {}


@dataclass(frozen=True)
class Scan(Relation):
    """Every row of a table, in no order."""

    schema: Schema

    @cached_property
    def output(self) -> Mapping[str, Column]:
        if self.schema not in _TABLE_COLUMNS:
            fields = self.schema.by_name.items()
            _TABLE_COLUMNS[self.schema] = {n: Column(n, Type[f.kind.name]) for n, f in fields}
        return _TABLE_COLUMNS[self.schema]

    def column(self, name: str) -> Expr:
        """A stored field, or the expression for a computed one."""
        for span in self.schema.spans:
            if span.name == name:
                length = Call(SUBTRACT, (self.column(span.end), self.column(span.start)))
                applies = In(self.column(span.when), span.among)
                return Case(((applies, length),), Literal(None), label=name)
        if name not in self.output:
            raise IllTyped(f"The table {self.schema.name} has no field {name!r}.")
        return self.output[name]


@dataclass(frozen=True)
class Unary(Relation):
    """A relation over one input. All but Sort and Aggregate keep the order of its rows."""

    input: Relation

    @cached_property
    def output(self) -> Mapping[str, Column]:
        return self.input.output

    def __post_init__(self) -> None:
        available = self.input.output
        for expr in self.expressions:
            for column in expr.columns:
                if column.name not in available or available[column.name].type is not column.type:
                    raise IllTyped(f"There is no {column.type} column {column.name!r} here.")


@dataclass(frozen=True)
class Filter(Unary):
    predicate: Expr

    def __post_init__(self) -> None:
        _require(self.predicate, Type.BOOLEAN)
        super().__post_init__()

    @property
    def expressions(self) -> Sequence[Expr]:
        return (self.predicate,)


@dataclass(frozen=True)
class Project(Unary):
    columns: Named

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(output=_columns(self.columns))

    @property
    def expressions(self) -> Sequence[Expr]:
        return [expr for _, expr in self.columns]

    @property
    def only_picks(self) -> bool:
        """Whether each column is that of the same name in the input."""
        return all(type(expr) is Column and expr.name == name for name, expr in self.columns)


@dataclass(frozen=True)
class Aggregate(Unary):
    """A row for each distinct value of the keys. With no keys, exactly one row."""

    keys: Named
    measures: tuple[tuple[str, Measure], ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(output=_columns((*self.keys, *self.measures)))

    @property
    def expressions(self) -> Sequence[Expr]:
        measured = (expr for _, each in self.measures for expr in (each.argument, each.where))
        return [*(expr for _, expr in self.keys), *measured]


@dataclass(frozen=True)
class Distinct(Unary):
    """The first row for each value of `on`, which is the whole row if empty."""

    on: tuple[Expr, ...] = ()

    @property
    def expressions(self) -> Sequence[Expr]:
        return self.on or tuple(self.output.values())


@dataclass(frozen=True)
class Sort(Unary):
    keys: tuple[SortKey, ...]

    @property
    def expressions(self) -> Sequence[Expr]:
        return [key.expr for key in self.keys]


@dataclass(frozen=True)
class Limit(Unary):
    count: int | None
    offset: int = 0

    def __post_init__(self) -> None:
        if min(self.count or 0, self.offset) < 0:
            raise IllTyped("A limit or offset cannot be negative.")


class SetOp(Enum):
    UNION_ALL, UNION, INTERSECT, EXCEPT = "UNION ALL", "UNION", "INTERSECT", "EXCEPT"


@dataclass(frozen=True)
class Combine(Relation):
    """A set operation. Columns are matched by position and take the first input's names."""

    op: SetOp
    inputs: tuple[Relation, ...]

    def __post_init__(self) -> None:
        outputs = [each.output for each in self.inputs]
        if len({len(output) for output in outputs}) != 1:
            raise IllTyped(f"Each side of {self.op.value} must have the same number of columns.")
        merged = {
            same[0].name: Column(same[0].name, common_type(*(column.type for column in same)))
            for same in zip(*(output.values() for output in outputs), strict=True)
        }
        vars(self).update(output=merged)
