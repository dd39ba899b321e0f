"""What an operator can watch: OpenTelemetry spans and debug lines. Neither ever holds a message's text.

Each library is used only if the application has imported it. Otherwise nobody is listening, and a hook cannot spare
the import.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

Attributes = dict[str, str | int | bool]


@contextmanager
def span(name: str, attributes: Attributes) -> Iterator[Attributes]:
    """Trace the block as `everlog.NAME`. What it adds to `attributes` is recorded too."""
    if "opentelemetry.trace" not in sys.modules:
        yield attributes
        return
    from opentelemetry import trace

    # An error's text may quote a message, so only its type is recorded.
    with trace.get_tracer("everlog").start_as_current_span(
        f"everlog.{name}", record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield attributes
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            current.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            current.set_attributes(attributes)


def debug(message: str) -> None:
    """Say why something was or was not recalled."""
    if "logging" in sys.modules:
        import logging

        logging.getLogger("everlog.recall").debug(message)
