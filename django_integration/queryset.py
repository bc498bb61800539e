"""A real QuerySet. Reads are Django's own; the methods here are those that would reach for SQL."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn, Self

from django.core.exceptions import FieldError
from django.db import IntegrityError, models
from django.db.models import signals
from django.db.models.utils import resolve_callables

from . import claims
from .errors import database_errors, refusal
from .lowering import Scope, Search
from .query import ResultQuery
from .writes import Writer


class ResultQuerySet[M: models.Model](models.QuerySet[M]):
    query: ResultQuery

    def __init__(self, model: Any = None, query: Any = None, using: Any = None, hints: Any = None):
        super().__init__(model, query or ResultQuery(model), using, hints)

    def search(self, text: str) -> Self:
        """Filter by a text query, such as `status:FAILURE duration>5s`."""
        condition = Search(text)
        with database_errors:
            Scope(self.model).lower(condition)  # so that bad text fails here
        return self.filter(condition)

    def get(self, *args: Any, **kwargs: Any) -> M:
        """A plain lookup by id has only one plan, so it skips resolving and planning."""
        name, id = next(iter(kwargs.items()), ("", None))
        alone = len(kwargs) == 1 and not args and not vars(self)["_prefetch_related_lookups"]
        if not (alone and type(id) is str and self.query.is_plain_lookup(name)):
            return super().get(*args, **kwargs)
        if (values := self.query.fetch(id)) is None:
            raise self.model.DoesNotExist(f"{self.model.__name__} matching query does not exist.")
        instance = self.model.from_db(self.db, list(values), list(values.values()))
        if mode := vars(self).get("_fetch_mode"):  # from Django 6.1
            instance._state.fetch_mode = mode
        return instance

    def in_bulk(self, id_list: Any = None, *, field_name: str = "pk") -> Any:
        name = "pk" if field_name == "id" else field_name
        if id_list is None or self.query.is_sliced:
            return super().in_bulk(field_name=name)
        return self.filter(**{f"{name}__in": id_list}).in_bulk(field_name=name)

    def _annotate(self, args: Any, kwargs: Any, select: bool = True) -> Any:
        """Code written for django-celery-results computes a `duration` of its own, which wins."""
        if "duration" not in kwargs or vars(self)["_fields"] is not None:
            return super()._annotate(args, kwargs, select)  # type: ignore[misc]
        clone = self._annotate(args, {}, select)
        for name, expression in kwargs.items():  # in order, as one may name another
            if name != "duration":
                clone = clone._annotate((), {name: expression}, select)
                continue
            clone.query.add_annotation(expression, name, select)
            if clone.query.annotations[name].contains_aggregate:
                clone.query.group_by = True
        return clone

    def _iterator(self, use_chunked_fetch: bool, chunk_size: int | None) -> Iterator[M]:
        # Streams even if the SQL database has DISABLE_SERVER_SIDE_CURSORS.
        return super()._iterator(True, chunk_size)  # type: ignore[misc,no-any-return]

    # Writes

    def get_or_create(self, defaults: Any = None, **kwargs: Any) -> tuple[M, bool]:
        with suppress(self.model.DoesNotExist):
            found = self.get(**kwargs)
            if not self._stands_in(found, kwargs):
                return found, False
        values = self._extract_model_params(defaults, **kwargs)  # type: ignore[attr-defined]
        try:
            return self.create(**dict(resolve_callables(values))), True
        except IntegrityError:
            if winner := self.filter(**kwargs).first():
                return winner, False
            raise

    def _stands_in(self, found: Any, lookups: Any) -> bool:
        """Whether a row that was asked for by id is only Celery's note that the task is queued."""
        by_id = not lookups.keys().isdisjoint(("pk", "id", self.model._meta.pk.name))
        return by_id and claims.is_queued(vars(found)) and Writer(self.model).can_claim(found)

    def update_or_create(
        self, defaults: Any = None, create_defaults: Any = None, **kwargs: Any
    ) -> tuple[M, bool]:
        initial = defaults if create_defaults is None else create_defaults
        instance, created = self.get_or_create(initial, **kwargs)
        if not created:
            values = dict(resolve_callables(defaults or {}))
            # As on creation, the key's other names do not replace it.
            values = {name: value for name, value in values.items() if name not in ("id", "pk")}
            if claims.is_queued(values) and Writer(self.model).can_claim(instance):
                # It was meant to create the row of a task just sent, but a worker was quicker.
                values = {name: values[name] for name in values.keys() - claims.OF_A_STATE}
            for name, value in values.items():
                setattr(instance, name, value)
            # Only what was given is written, so that a worker's change to the rest is kept.
            changed = {*values, "date_done"}
            known = changed <= {field.name for field in Writer(self.model).fields}
            instance.save(update_fields=changed if known else None)
        return instance, created

    def update(self, **kwargs: Any) -> int:
        self._require_rows("update", "Cannot update a query once a slice has been taken.")
        writer, query = Writer(self.model), self.query.clone()
        values = {
            field.name: writer.value(field, given, query)
            for field, given in zip(self._writable(writer, kwargs), kwargs.values(), strict=True)
        }
        with database_errors:
            where = self.query.predicate(writer.scope)
        self._result_cache = None
        return writer.update(where, values) if values else 0

    def bulk_create(
        self,
        objs: Iterable[M],
        batch_size: int | None = None,
        ignore_conflicts: bool = False,
        update_conflicts: bool = False,
        update_fields: Any = None,
        unique_fields: Any = None,
    ) -> list[M]:
        _check_batch_size(batch_size)
        writer, instances = Writer(self.model), list(objs)
        if ignore_conflicts and update_conflicts:
            raise ValueError("ignore_conflicts and update_conflicts are mutually exclusive.")
        if update_conflicts and not update_fields:
            raise ValueError("update_conflicts needs update_fields.")
        if set(unique_fields or ()) - {"pk", "id", writer.schema.key}:
            raise ValueError(f"The only unique field is {writer.schema.key}.")
        fields = self._writable(writer, update_fields or (), ValueError)
        if not (ignore_conflicts or update_conflicts):
            writer.require_free([writer.key_of(instance) for instance in instances])
        inserts = writer.insert(instances, upsert=update_conflicts)
        taken = [change for change, made in inserts if not made]
        if update_conflicts:
            writer.update_rows(
                {each.id: {f.name: each.values[f.name] for f in fields} for each in taken}
            )
        elif taken and not ignore_conflicts:
            raise writer.duplicate(taken[0].id)
        for instance in instances:
            instance._state.adding, instance._state.db = False, self.db
        return instances

    def bulk_update(self, objs: Iterable[M], fields: Any, batch_size: int | None = None) -> int:
        _check_batch_size(batch_size)
        if not fields:
            raise ValueError("Field names must be given to bulk_update().")
        writer, instances = Writer(self.model), list(objs)
        if any(instance.pk is None for instance in instances):
            raise ValueError("All bulk_update() objects must have a primary key set.")
        chosen = self._writable(writer, fields, ValueError)
        # Of two instances with one key, the first wins, as in the CASE that Django would write.
        rows = {writer.key_of(each): writer.values(each, chosen) for each in reversed(instances)}
        with database_errors:
            return writer.update_rows(rows, self.query.predicate(writer.scope))

    def delete(self) -> tuple[int, dict[str, int]]:
        self._require_rows("delete", "Cannot use 'limit' or 'offset' with delete().")
        if self._fields is not None:  # type: ignore[attr-defined]
            raise TypeError("Cannot call delete() after .values() or .values_list()")
        if any(
            each.has_listeners(self.model) for each in (signals.pre_delete, signals.post_delete)
        ):
            writer = Writer(self.model)
            with database_errors:
                where = self.query.predicate(writer.scope)
            count = writer.delete_instances(self.order_by().iterator(), where, origin=self)
        else:
            count = self._raw_delete(self.db)
        self._result_cache = None
        return count, {self.model._meta.label: count} if count else {}

    delete.queryset_only = True  # type: ignore[attr-defined]

    def _raw_delete(self, using: str | None) -> int:
        writer = Writer(self.model)
        with database_errors:
            return writer.delete(self.query.predicate(writer.scope))

    def _require_rows(self, method: str, if_sliced: str) -> None:
        self._not_support_combined_queries(method)  # type: ignore[attr-defined]
        if self.query.is_sliced:
            raise TypeError(if_sliced)
        if self.query.distinct_fields:
            raise TypeError(f"Cannot call {method}() after .distinct(*fields).")

    def _writable(
        self, writer: Writer, names: Iterable[str], error: type[Exception] = FieldError
    ) -> list[Any]:
        fields = [self.model._meta.get_field(name) for name in names]
        for field in fields:
            if field.name in ("id", writer.schema.key):
                raise error(f"{field.name} cannot be changed. Create a row and delete the old one.")
            if not writer.writable(field):
                raise error(f"{field.name} is read-only: it is derived from other fields.")
        return fields

    # Refused

    def raw(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal("raw()", "Results are not in SQL: use filter(), annotate() or search().")

    def extra(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal("extra()", "Results are not in SQL: use filter(), annotate() or order_by().")

    def select_for_update(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal(
            "select_for_update()",
            "Use filter(...).update(...), which rechecks each row atomically.",
        )


@cache
def adopted(kind: type) -> type:
    """A class of QuerySet with the same methods, on top of ours."""
    if issubclass(kind, ResultQuerySet):
        return kind
    if kind is models.QuerySet:
        return ResultQuerySet

    def reduce(self: Any) -> Any:
        return _unpickled, (kind,), self.__getstate__()

    return type(kind.__name__, (kind, ResultQuerySet), {"__reduce__": reduce})


def _unpickled(kind: type) -> Any:
    return object.__new__(adopted(kind))


def _check_batch_size(size: int | None) -> None:
    """Writes are batched by the store, so a valid size has no effect."""
    if size is not None and size <= 0:
        raise ValueError("Batch size must be a positive integer.")
