"""The store: both tables on one Redis."""

from .config import Config
from .rationing import server_for
from .schema import GROUPS, TASKS
from .table import Table


class Store:
    """Connects when first used."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.server = server_for(config)
        self.tasks = Table(self.server, TASKS.with_tags(config.tags))
        self.groups = Table(self.server, GROUPS)
        self.tables = {table.schema.name: table for table in (self.tasks, self.groups)}

    def forget_partitions(self) -> None:
        for table in self.tables.values():
            table.forget_partitions()


_stores: dict[Config, Store] = {}


def open_store(config: Config) -> Store:
    """The process's one store for these settings, so that its connections are shared."""
    return _stores.get(config) or _stores.setdefault(config, Store(config))
