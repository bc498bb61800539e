"""A row's `queue`: from the way that a message went, and back.

It is the routing key, which is the name of a queue or a key that one is bound with. Where the
exchange ignores keys, Celery sends its default one, so the row has the exchange's name instead.
"""

import re
from collections.abc import Mapping
from typing import Any

from kombu.transport.virtual.exchange import TopicExchange

# With quorum queues, Celery puts a countdown in binary before the routing key.
_DELAY = re.compile(r"\A(?:[01]\.){28}")


def queue_of(app: Any, delivery: Mapping[str, Any]) -> str:
    if exchange := delivery.get("exchange"):
        name = str(getattr(exchange, "name", exchange))
        if _keyless(app, name):
            return name
    key = str(delivery.get("routing_key") or "")
    return _DELAY.sub("", key) if "." in key else key


def route_to(app: Any, routing_key: str | None) -> dict[str, Any] | None:
    """The options that send a task the same way, or None if that depended on its headers."""
    if not routing_key:
        return {}
    queues = app.amqp.queues
    if keyless := _keyless(app, routing_key):
        queue, exchange = keyless
        return {"queue": queue, "exchange": exchange.name} if exchange.type == "fanout" else None
    if routing_key not in queues:
        bound = [
            {"queue": queue.name, "exchange": binding.exchange.name, "routing_key": routing_key}
            for queue in queues.values()
            for binding in queue.bindings or [queue]
            if _takes(binding, routing_key)
        ]
        if len({route["exchange"] for route in bound}) == 1:
            return bound[0]
        if bound or not queues.create_missing:
            return {}  # only the app's routers can tell
    return {"queue": routing_key}


def _takes(binding: Any, routing_key: str) -> bool:
    if binding.exchange and binding.exchange.type == "topic":
        return bool(re.match(TopicExchange(None).key_to_pattern(binding.routing_key), routing_key))
    return bool(binding.exchange and binding.routing_key == routing_key)


def _keyless(app: Any, name: str) -> tuple[Any, Any] | None:
    """A queue and its exchange, if the app has a fanout or headers exchange of this name."""
    for queue in app.amqp.queues.values():
        for binding in queue.bindings or [queue]:
            exchange = binding.exchange
            if exchange and exchange.name == name and exchange.type in ("fanout", "headers"):
                return queue, exchange
    return None
