"""Names, durations, moments and time zones, as users write them."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from twinspark.backports import UTC, parse_iso_time
from twinspark.errors import UsageError, did_you_mean

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
Names = str | Sequence[str]


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def parse_duration(text: str) -> timedelta:
    found = re.fullmatch(rf"\s*(\d{{1,6}})\s*({'|'.join(_SECONDS)})s?\s*", str(text).lower())
    if not found:
        raise UsageError(f'"{text}" is not a duration. Write it like "30 seconds", "5 minutes", "1 hour" or "2 days".')
    return timedelta(seconds=int(found[1]) * _SECONDS[found[2]])


def parse_window(text: str) -> timedelta | str:
    """A window's length, or the calendar unit for one whose length varies."""
    if calendar := re.fullmatch(r"\s*1\s*(month|quarter|year)\s*", text.lower()):
        return calendar[1]
    if not (length := parse_duration(text)):
        raise UsageError(f'a window of "{text}" would hold nothing. Give it a length, such as "1 hour".')
    return length


def parse_moment(moment: datetime | str, zone: str = "UTC") -> datetime:
    """An ISO 8601 time. One without an offset is in `zone`."""
    try:
        parsed = parse_iso_time(moment) if isinstance(moment, str) else moment
    except ValueError:
        raise UsageError(f'"{moment}" is not an ISO time. Write it like 2026-03-01 or 2026-03-01T09:30:00Z.') from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC if zone == "UTC" else ZoneInfo(check_time_zone(zone)))


def check_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones())
        raise UsageError(f'"{name}" is not a time zone.{hint} Use a name such as UTC or Europe/Rome.') from None
    return name
