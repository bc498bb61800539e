import pytest

from resultql.storage.block_cache import cache


@pytest.fixture(autouse=True)
def cold_cache():
    """Costs depend on what is cached."""
    cache.clear()
