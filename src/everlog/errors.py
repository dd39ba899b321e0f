"""Everything that everlog raises on purpose. A message names the cause, then the remedy."""


class EverlogError(Exception):
    """Bad input, or a store that cannot be used as asked."""


class NotFoundError(EverlogError):
    """No such record, or none that this reader may see: the two look alike on purpose."""


class BusyError(EverlogError):
    """Another writer held a lock for too long. Nothing was written, so it is safe to try again."""


class ConflictError(EverlogError):
    """A conditional write found that someone else wrote first. Read again, then retry."""


def warn(message: str) -> None:
    """Report trouble that the call could go on past, on the `everlog` logger: standard error by default."""
    import logging  # Imported late: hooks cannot spare the import.

    logging.getLogger("everlog").warning(message)
