"""Aggregates that Django does not have."""

from typing import Any

from django.db.models import Aggregate


class Percentile(Aggregate):
    """The first value at or past `fraction` of the way through: SQL's `percentile_disc`.

    TaskResult.objects.values("task_name").annotate(p95=Percentile("duration", 0.95))
    """

    name = "Percentile"
    function = "PERCENTILE_DISC"
    template = "%(function)s(%(fraction)s) WITHIN GROUP (ORDER BY %(expressions)s)"
    template += Aggregate.template.rpartition(")s)")[2]  # where Django 6 puts the filter
    arity = 1

    def __init__(self, expression: Any, fraction: float, **options: Any) -> None:
        if not 0 <= float(fraction) <= 1:
            raise ValueError(f"A percentile's fraction is from 0 to 1, not {fraction}.")
        super().__init__(expression, fraction=float(fraction), **options)
