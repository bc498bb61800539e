import pytest

from resultql.compiler.backends.columns.blocks import cache


@pytest.fixture(autouse=True)
def cold_cache():
    """Costs depend on what is cached."""
    cache.clear()
