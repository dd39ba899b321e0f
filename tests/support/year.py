"""A year in the life of one agent: 300 short sessions, under a moving clock."""

from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from unittest.mock import patch

from everlog import Memory
from everlog.models import tokens
from tests.support import rules, talk

SESSIONS = 300
PLACE = {"agent": "ops", "project": "shop"}
DECISION = "Decided: move to Postgres, since SQLite locks under load."
FIRST_TASK = "The checkout page shows prices in the wrong currency for Iceland."
PASSING_NOTE = "The staging queue was slow on Tuesday."
MISHAPS = {
    20: "The API certificate expired overnight and customers saw a warning.",
    120: "Our VPN certificate expired, so nobody could log in.",
    220: "The mail server's certificate expired on Friday.",
}


@dataclass(frozen=True)
class Day:
    request: str
    """All that the session's first request told the model."""
    tokens: int


@contextmanager
def clock():
    """Yields a list whose one item is how far back everlog's clock stands."""
    behind = [timedelta()]

    class StandsForDatetime(type):
        def __instancecheck__(cls, instance):
            return isinstance(instance, datetime)

    class Shifted(datetime, metaclass=StandsForDatetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) - behind[0]

    with patch("everlog.core.times.datetime", Shifted):
        yield behind


def live(location, model=None, numbers=range(SESSIONS), *, reopen_every=1):
    days = []
    with clock() as behind:
        for first in numbers[::reopen_every]:
            with Memory(location, model=model) as memory:
                for number in range(first, first + reopen_every):
                    behind[0] = timedelta(days=365) * (1 - number / (SESSIONS - 1))
                    days.append(one_session(memory, number))
                    settle(memory)
    return days


def settle(memory):
    """Let background work end before the clock moves on."""
    memory._space.background.wait()
    if condenser := memory._space.condenser:
        condenser.finish_idle()
        condenser.wait()


def one_session(memory, number):
    session = memory.session(f"day-{number}", window=32_000, **PLACE)
    said = (
        FIRST_TASK
        if number == 0
        else MISHAPS.get(number, f"Check why order {number * 7919} is held at depot {number % 9}.")
    )
    session.add(talk.user(said))
    rules.check(messages := session.context(), "openai")
    session.extend(talk.step("openai", "edit", {"path": f"depots/d{number % 9}.py"}, "Updated."))
    if number == 0:
        memory.remember("Use npm.", key="packages")
        memory.remember("Use pnpm.", key="packages", project="shop")
        session.call("memory_remember", {"text": PASSING_NOTE})
        for lap in range(10):
            session.call("memory_write", {"text": f"Ran lint on module {lap}."})
        session.call("memory_write", {"text": DECISION})
    if number % 10 == 0:
        session.call("memory_write", {"path": f"topics/audit-{number}.md", "text": f"# Audit {number}\nIts findings."})
    session.extend(talk.turn("openai", f"The cause was a stale rule for depot {number % 9}, which I have replaced."))
    request = "\n".join(message["content"] for message in messages)
    return Day(request, tokens.count(request))
