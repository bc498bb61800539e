"""The rows that every subject is given."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import Any

from resultql.cli.demo.history import history
from resultql.storage.record import Row

SHAPES: dict[str, dict[str, Any]] = {
    "steady": {},
    "churn": {"names": 400, "workers": 5000, "short_lived": True},
    "dominant": {"workers": 1, "skew": 5.0},
    "long": {"argument_length": 1000},
}


@dataclass(frozen=True)
class Dataset:
    """Thirty days of results, up to `end`."""

    shape: str
    size: int
    end: datetime

    def rows(self) -> Iterator[Row]:
        return history(self.size, end=self.end, **SHAPES[self.shape])

    def ago(self, days: float) -> datetime:
        return self.end - timedelta(days=days)

    @cached_property
    def ids(self) -> list[str]:
        """Those of the oldest successes."""
        return [row["task_id"] for row in islice(self.rows(), 6000) if row["status"] == "SUCCESS"]

    @property
    def label(self) -> str:
        return f"{self.shape}-{self.size}-{self.end:%Y%m%d}"
