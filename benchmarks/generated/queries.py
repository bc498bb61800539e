"""Templates drawn from the grammar, and the queries that they become."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from random import Random
from typing import Any
from zoneinfo import ZoneInfo

from django.core.exceptions import ObjectDoesNotExist
from django.core.paginator import Page, Paginator
from django.db import models
from django.db.models import Q, QuerySet, functions
from django.utils import timezone

from resultql.storage.record import Row

from .grammar import NAMED, RULES, ZONES, Rule
from .parameters import Parameters

# Where the data ends. It is fixed so that a seed always gives the same queries on the same rows.
# The clocks change in Berlin and in New York during the thirty days before it.
NOW = datetime(2026, 11, 10, 14, 30, tzinfo=UTC)


@dataclass(frozen=True)
class Template:
    """Code with placeholders. A generated template's label is its seed and number, as in `7.12`."""

    label: str
    code: str
    zone: str = "UTC"
    seed: int | None = None  # A named query has none.

    def query(self, repetition: str, samples: list[Row]) -> Query:
        """The parameters depend only on the label, the repetition and the samples."""
        random = Random(f"{self.label} {repetition}")
        return Query(Parameters(random, samples, NOW).fill(self.code), self.zone)


@dataclass(frozen=True)
class Query:
    """The code that is printed is the very code that runs."""

    code: str
    zone: str

    def __str__(self) -> str:
        """Long lists are cut short."""
        code = re.sub(r"\[((?:'[^']*', ){5})[^]]+\]", r"[\1...]", self.code)
        return code if self.zone == "UTC" else f"{code}  # in {self.zone}"

    def bind(self, model: type[models.Model]) -> Callable[[], Any]:
        """A function that builds the query on this model and reads its whole result."""
        compiled = compile(self.code, "<query>", "eval")
        names, zone = NAMES | {"TaskResult": model}, ZoneInfo(self.zone)

        def run() -> Any:
            with timezone.override(zone):
                try:
                    result = eval(compiled, names)
                except ObjectDoesNotExist:
                    return None
                if isinstance(result, QuerySet | Page):
                    list(result)  # Both keep the rows that they have read.
                return result

        return run


def generate(seed: int, number: int) -> Template:
    random = Random(f"{seed} {number}")

    def pick(rule: Rule) -> str:
        return random.choices([*rule], [*rule.values()])[0]

    def expand(code: str) -> str:
        return re.sub(r"<(\w+)>", lambda found: expand(pick(RULES[found[1]])), code)

    return Template(f"{seed}.{number}", expand("<query>"), pick(ZONES), seed)


def named() -> list[Template]:
    return [Template(label, code) for label, code in NAMED.items()]


def any_contains(fields: Iterable[str], word: str) -> Q:
    return Q(*((f"{field}__icontains", word) for field in fields), _connector=Q.OR)


# What the code of a query can refer to, besides `TaskResult`.
NAMES: dict[str, Any] = {
    **{name: getattr(module, name) for module in (models, functions) for name in module.__all__},
    **{each.__name__: each for each in (datetime, time, timedelta, ZoneInfo, Paginator)},
    "any_contains": any_contains,
    "UTC": UTC,
    "now": NOW,
}
