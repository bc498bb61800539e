"""INSERT, UPDATE and DELETE for the models. None of them touches a SQL connection."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from django.core.exceptions import FieldError
from django.db import IntegrityError
from django.db.models import DO_NOTHING, signals

from resultql.compiler import ir, mutations
from resultql.compiler.semantics.scalars import meaning
from resultql.compiler.semantics.types import Function
from resultql.storage.batches import bounded, text_size
from resultql.storage.changes import IF_NEW, IF_STORED, Change, Lifetime, Outcome
from resultql.storage.table import INSERTED

from . import claims, deadlines
from .conversions import as_values
from .errors import database_errors, refusal
from .lowering import Scope
from .lowering.coercion import convert, plain
from .query import ResultQuery

# By field name: a value as the store holds it, or an expression of the IR.
type Values = dict[str, Any]


class Writer:
    """One write statement on a model's table."""

    def __init__(self, model: Any) -> None:
        self.model, self.scope = model, Scope(model)
        self.table, self.schema = self.scope.table, self.scope.table.schema
        self.fields = [field for field in model._meta.concrete_fields if self.writable(field)]

    def writable(self, field: Any) -> bool:
        stored = self.schema.by_name.get(field.name)
        return stored is not None and not stored.derived and not field.primary_key

    def key_of(self, instance: Any) -> str:
        key: str = _prepared(self.model._meta.pk, instance.pk)
        return key

    def value(self, field: Any, given: Any, query: Any = None) -> Any:
        if not hasattr(given, "resolve_expression"):
            return _prepared(field, given)
        node = given.resolve_expression(query or ResultQuery(self.model), allow_joins=False)
        if node.contains_aggregate:
            raise FieldError(
                f"Aggregate functions are not allowed in this query ({field.name}={given!r})."
            )
        with database_errors:
            expr = convert(self.scope.lower(node), self.scope.scan.column(field.name).type)
            return expr if field.null else ir.Call(_required(field), (expr,))

    def values(self, instance: Any, fields: Iterable[Any], add: bool | None = None) -> Values:
        """With `add`, the fields first apply their rules, such as `auto_now`."""
        return {
            field.name: self.value(
                field,
                getattr(instance, field.attname) if add is None else field.pre_save(instance, add),
            )
            for field in fields
        }

    def insert(
        self, instances: Sequence[Any], raw: bool = False, upsert: bool = False
    ) -> list[tuple[Change, bool]]:
        """Each change, with whether it was made. It is not if its id is taken.

        The row that Celery has written for a task just sent does not count. See `claims.py`.
        With `upsert`, a state other than PENDING is meant to replace that row's, so it does count.
        """
        changes = [self._insertion(instance, raw) for instance in instances]
        made = list(map(bool, self.write(changes)))
        refused: dict[str, Change] = {}
        for change, done in zip(changes, made, strict=True):
            if not (done or raw or (upsert and not claims.is_queued(change.values))):
                refused.setdefault(change.id, change)
        with database_errors:
            claimed = claims.claim(self.table, refused)
        for at, (instance, change) in enumerate(zip(instances, changes, strict=True)):
            if made[at]:
                self._derive(instance, change.values)
            elif change.id in claimed and change is refused[change.id]:
                made[at], row = True, claimed[change.id]
                known = (field for field in self.model._meta.concrete_fields if field.name in row)
                vars(instance).update(as_values(row, known))
        return list(zip(changes, made, strict=True))

    def _insertion(self, instance: Any, raw: bool) -> Change:
        values = self.values(instance, self.fields, add=None if raw else True)
        for name, value in values.items():
            if isinstance(value, ir.Expr):
                values[name] = _constant(name, value)
        values |= self._loaded_derivations(instance) if raw else {}
        values[INSERTED.name] = "1"
        return Change(self.key_of(instance), values, IF_NEW, self._lifetime(instance, raw))

    def _lifetime(self, instance: Any, raw: bool) -> float | Lifetime:
        """Only a fixture sets a deadline."""
        return deadlines.lifetime_of(instance, self.table) if raw else Lifetime.UNCHANGED

    def _loaded_derivations(self, instance: Any) -> Values:
        """A fixture holds what a worker knew, which may be more than can be derived again."""
        return {x: value for x, _ in self.schema.derivations if (value := getattr(instance, x))}

    def write(self, changes: Sequence[Change]) -> list[Outcome]:
        with database_errors:
            return self.table.write_many(changes)

    def _among(self, ids: Iterable[str], where: ir.Expr) -> ir.Expr:
        return ir.And((ir.In(self.scope.key, frozenset(ids)), where))

    def require_free(self, ids: Sequence[str]) -> None:
        """There is no rollback, so a clash that can be foreseen is raised before any write."""
        with database_errors:
            taken = {id for id, free in claims.claimable(self.table, ids).items() if not free}
        for id in ids:
            if id in taken:
                raise self.duplicate(id)
            taken.add(id)

    def can_claim(self, instance: Any) -> bool:
        """Whether the instance's id has a row that an insert would claim."""
        with database_errors:
            return any(claims.claimable(self.table, [self.key_of(instance)]).values())

    def duplicate(self, id: str) -> IntegrityError:
        return IntegrityError(
            f"There is already a {self.schema.name} with {self.schema.key} {id!r}."
        )

    def update_rows(self, rows: Mapping[str, Values], where: ir.Expr = ir.TRUE) -> int:
        """Each row gets its own values. Returns how many of them exist and match."""
        direct, computed = [], 0
        for id, values in rows.items():
            if where != ir.TRUE or any(isinstance(value, ir.Expr) for value in values.values()):
                computed += self.update(self._among([id], where), values)
            else:
                direct.append(Change(id, values, IF_STORED))
        return computed + sum(map(bool, self.write(direct)))

    def update(self, where: ir.Expr, values: Values) -> int:
        with database_errors:
            exprs = {n: v if isinstance(v, ir.Expr) else ir.Literal(v) for n, v in values.items()}
            return mutations.update(self.scope.store, self.table, where, exprs)

    def overwrite(self, instance: Any, fields: Sequence[Any], raw: bool) -> bool:
        """The UPDATE of `save()`. Returns whether the row exists."""
        id, values = self.key_of(instance), self.values(instance, fields, None if raw else False)
        # A worker may know more than can be derived, which must survive a save of the same source.
        for name, (source, _) in self.schema.derivations:
            if source in values:
                with database_errors:
                    stored = self.table.get(id, (name, source))
                if stored and stored[source] == values[source]:
                    values[name] = stored[name]
        if raw and not any(isinstance(value, ir.Expr) for value in values.values()):
            values |= self._loaded_derivations(instance)
            found = any(self.write([Change(id, values, IF_STORED, self._lifetime(instance, raw))]))
        else:
            found = bool(self.update_rows({id: values}))
        if not found:
            return False
        self._derive(instance, values)
        return True

    def _derive(self, instance: Any, values: Mapping[str, Any]) -> None:
        """Bring the instance up to date with what was computed for it."""
        for name, (source, derive) in self.schema.derivations:
            if isinstance(text := values.get(source, ir.TRUE), str | None):
                setattr(instance, name, values.get(name, derive(text) if text else None))
            elif source in values:
                vars(instance).pop(name, None)
        for name in values:
            if hasattr(vars(instance).get(name), "resolve_expression"):
                del vars(instance)[name]  # deferred, so that it is read when it is next used

    def delete(self, where: ir.Expr) -> int:
        for relation in self.scope.model._meta.get_fields(include_hidden=True):
            if getattr(relation, "on_delete", DO_NOTHING) is not DO_NOTHING:
                raise refusal(
                    f"the on_delete rule of {relation.field}",
                    "Give that key on_delete=DO_NOTHING and db_constraint=False.",
                )
        with database_errors:
            return mutations.delete(self.scope.store, self.table, where)

    def delete_instances(self, instances: Iterable[Any], where: ir.Expr, origin: Any) -> int:
        """With signals. A row that stops matching is left alone, and gets no `post_delete`."""
        count = 0
        for batch in bounded(instances, mutations.BATCH, lambda each: text_size(vars(each))):
            ids = [self.key_of(instance) for instance in batch]
            for instance in batch:
                _signal(signals.pre_delete, instance, origin)
            count += self.delete(self._among(ids, where))
            with database_errors:
                left = {} if where == ir.TRUE else self.table.get_many(ids, ())
            for id, instance in zip(ids, batch, strict=True):
                if id not in left:
                    _signal(signals.post_delete, instance, origin)
                    instance.pk = None
        return count


def _signal(signal: signals.ModelSignal, instance: Any, origin: Any) -> None:
    signal.send(type(instance), instance=instance, using=instance._state.db, origin=origin)


def _prepared(field: Any, given: Any) -> Any:
    return _present(field, plain(field.get_prep_value(given)))


def _present(field: Any, value: Any) -> Any:
    if value is None and not field.null:
        raise IntegrityError(f"{field.model.__name__}.{field.name} cannot be null.")
    return value


@cache
def _required(field: Any) -> Function:
    return Function("required", lambda kind: kind, lambda v: _present(field, v), strict=False)


def _constant(name: str, expr: ir.Expr) -> Any:
    if expr.columns:
        raise ValueError(f"Cannot insert {name}: F() expressions can only be used to update.")
    with database_errors:
        return meaning(expr)({})
