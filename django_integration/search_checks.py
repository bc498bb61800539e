"""System checks for the settings that need RediSearch. With other settings they ask nothing."""

from contextlib import suppress
from typing import Any

from django.core.checks import CheckMessage, Error, register

from resultql.celery_integration.settings import SETTING, django_config
from resultql.storage.errors import StoreError
from resultql.storage.search import Obstacle, obstacles
from resultql.storage.server import patience
from resultql.storage.store import open_store

IDS = {
    Obstacle.EXTRA: "resultql.E101",
    Obstacle.DATABASE: "resultql.E102",
    Obstacle.CLUSTER: "resultql.E103",
    Obstacle.MODULE: "resultql.E104",
}


@register("resultql")
def check_search(**kwargs: Any) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    token = patience.set(1.0)
    try:
        with suppress(StoreError):  # bad settings and an absent server have checks of their own
            for each in obstacles(open_store(django_config()).server):
                messages.append(Error(each.value, obj=SETTING, id=IDS[each]))
    finally:
        patience.reset(token)
    return messages
