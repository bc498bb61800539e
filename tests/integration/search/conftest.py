import pytest

from resultql.storage.config import Config
from resultql.storage.store import Store
from tests.search_server import search_client, search_options, search_url  # noqa: F401


@pytest.fixture
def connect(search_options):  # noqa: F811
    """Opens the test's one store under any settings."""
    return lambda **settings: Store(Config.parse({**search_options, **settings}))


@pytest.fixture
def om(connect):
    return connect(DRIVER="redis_om")
