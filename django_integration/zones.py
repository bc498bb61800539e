"""Django's datetimes, which are naive without USE_TZ, and the store's, which are instants."""

from datetime import UTC, datetime, tzinfo

from django.conf import settings
from django.utils import timezone


def connection_zone() -> tzinfo:
    """The zone that Django would set on a SQL connection."""
    return UTC if settings.USE_TZ else timezone.get_default_timezone()


def active_zone(chosen: tzinfo | None = None) -> tzinfo:
    """The zone in which dates are taken apart."""
    return (chosen or timezone.get_current_timezone()) if settings.USE_TZ else connection_zone()


def to_instant(moment: datetime) -> datetime:
    """An open bound such as `datetime.max` may be past what UTC can say, and stays open."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=timezone.get_default_timezone())
    try:
        return aware.astimezone(UTC)
    except OverflowError:
        return (datetime.min if moment.year == 1 else datetime.max).replace(tzinfo=UTC)


def to_naive(instant: datetime) -> datetime:
    """Keeps `fold`, so that `to_instant` gives the same instant back in a repeated hour."""
    return instant.astimezone(timezone.get_default_timezone()).replace(tzinfo=None)
