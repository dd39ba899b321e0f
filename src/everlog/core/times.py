"""Times are stored in UTC, and shown in this machine's zone."""

from datetime import MAXYEAR, MINYEAR, UTC, date, datetime

from everlog.core.errors import EverlogError


def now() -> datetime:
    return datetime.now(UTC)


def utc(moment: datetime | str) -> datetime:
    """The same instant in UTC. A time with no zone is local."""
    try:
        instant = (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).astimezone(UTC)
    except (AttributeError, ValueError, OverflowError, OSError):
        instant = None
    if instant is None or not MINYEAR < instant.year < MAXYEAR:  # At the ends, local time overflows.
        raise EverlogError(f"{moment!r} is not a usable time. Pass a datetime, or ISO text such as 2026-03-01T09:30.")
    return instant


def local(moment: datetime) -> datetime:
    """Unchanged where there is no local time: at the calendar's ends, and on Windows before 1970."""
    try:
        return moment.astimezone()
    except (OverflowError, ValueError, OSError):
        return moment


def local_day(moment: datetime) -> date:
    return local(moment).date()


def to_minute(moment: datetime) -> str:
    return f"{local(moment):%Y-%m-%d %H:%M}"
