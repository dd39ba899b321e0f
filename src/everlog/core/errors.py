"""Everything that everlog raises on purpose. A message names the cause, then the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class EverlogError(Exception):
    """Bad input, or a store that cannot be used as asked."""


class NotFoundError(EverlogError):
    """No such record, or none that this reader may see: the two look alike on purpose."""


class BusyError(EverlogError):
    """Another writer held a lock for too long. Nothing was written, so it is safe to try again."""


class ConflictError(EverlogError):
    """A conditional write found that someone else wrote first. Read again, then retry."""


class MissingExtraError(EverlogError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def of(cls, package: str, extra: str) -> "MissingExtraError":
        return cls(f'{package} is not installed. In everlog\'s folder, run: pip install ".[{extra}]"')


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import of an optional dependency into a message that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError.of(str(error.name), extra) from error


def check_flag(value: object, name: str) -> bool:
    """Refuse anything but a boolean or None, since text such as "false" would count as true."""
    if value not in (None, False, True):
        raise EverlogError(f"`{name}` is {value!r:.60}. Pass True or False.")
    return bool(value)


def warn(message: str) -> None:
    """Report a problem that does not stop the call. It goes to the `everlog` logger, by default standard error."""
    import logging  # Imported late: hooks cannot spare the import.

    logging.getLogger("everlog").warning(message)
