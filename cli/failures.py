"""How a command fails: one message on standard error, and an exit code that says which kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import IO, Any

import click

from resultql.celery_integration.export import escaped
from resultql.compiler.errors import QueryError
from resultql.storage.errors import ConfigError, StoreError


class Exit(IntEnum):
    NOTHING = 1
    USAGE = 2
    REDIS = 3
    INTERRUPTED = 130


class Failure(click.ClickException):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(escaped(message))
        self.exit_code = int(code)  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        label = "" if self.exit_code == Exit.NOTHING else "Error: "
        click.echo(label + self.message, file, err=True)


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (ConfigError, QueryError) as error:
        raise Failure(Exit.USAGE, str(error)) from None
    except StoreError as error:
        raise Failure(Exit.REDIS, str(error)) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(Exit.INTERRUPTED) from None
