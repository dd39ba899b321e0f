"""The log of a life, which is all the sessions that one agent has had in one project.

It holds the model's summaries of them. Those that no higher summary has replaced are the account of earlier sessions
that a new session is shown.
"""

import re
from hashlib import blake2b
from string import ascii_lowercase

from everlog.core.records import Privacy, SessionSettings
from everlog.log.events import Event, Observation, by_kind

_LETTERS = 10
_NAME = rf"life-[a-z]{{{_LETTERS}}}"


class AccountUpdated(Event):
    """Which summaries make up the account. While this is the last event, no earlier one has to be checked."""

    KIND = "unfolded"

    summaries: list[int] | None = None
    """The `seq` of each. None after a rewind, which may have abandoned a source of one."""
    erasures: int = 0
    """The length of the log of erases at the time. A later erase may have removed a source too."""


LIFE_EVENTS = by_kind(Observation, AccountUpdated)


def life_name(agent: str | None, project: str | None, privacy: Privacy) -> str:
    """Names the log, and begins the refs of its summaries. A log outside the sessions has no digits in its name."""
    digest = blake2b(f"{agent or ''}\n{project or ''}\n{privacy}".encode(), digest_size=_LETTERS).digest()
    return "life-" + "".join(ascii_lowercase[byte % len(ascii_lowercase)] for byte in digest)


def life_of(settings: SessionSettings) -> str | None:
    """The life that a session adds to. A subagent reports to its parent, and adds to none."""
    is_named = (settings.agent or settings.project) and not (settings.parent or settings.guessed)
    return life_name(settings.agent, settings.project, settings.privacy) if is_named else None


def is_life(name: str) -> bool:
    return re.fullmatch(_NAME, name) is not None
