"""What a provider's refusal tells of its model, so that the proxy can send a request that the model takes."""

import re
from dataclasses import dataclass
from itertools import groupby

from everlog.core.records import Json

OVERFLOW = re.compile(
    rb"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length|exceeds? (?:the )?context"
    rb"|exceeds the (?:maximum number of tokens|available context)"
)
STALE_THINKING = re.compile(rb"bound to a different conversation")
NO_TOOLS = re.compile(rb"(?i)\btools?\b|tool_choice|function call")
REPEATED_ROLE = re.compile(rb"(?i)roles must alternate")
_STATED_WINDOW = re.compile(
    rb"(?:tokens (?:>|\\u003e) |maximum context length is |context size \(|tokens allowed \(|configured limit of )"
    rb"(\d{1,12})"
)
_STATED_SIZE = re.compile(rb"(?:too long: |request \(|resulted in |requested |token count \()(\d{1,12})")


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """A session keeps them in memory while it uses this model, so that each costs one refused call."""

    model: str = ""
    window: int | None = None
    takes_tools: bool = True
    takes_repeated_roles: bool = True


def stated_tokens(failure: bytes) -> tuple[int, int]:
    """The size of the refused request and of the model's window, in the provider's count. 0 where it does not say."""
    size, window = _STATED_SIZE.search(failure), _STATED_WINDOW.search(failure)
    return int(size[1]) if size else 0, int(window[1]) if window else 0


def alternating(messages: list[Json], text_type: str) -> list[Json]:
    """With each run of user messages as one. Notes and recall make such runs, which some chat templates refuse."""
    joined: list[Json] = []
    for is_user, group in groupby(messages, lambda message: message.get("role") == "user"):
        run = list(group)
        bodies = [message.get("content") or "" for message in run]
        if not is_user or len(run) == 1:
            joined += run
        elif all(isinstance(body, str) for body in bodies):
            joined.append(run[0] | {"content": "\n\n".join(bodies)})
        else:
            lists = (body if isinstance(body, list) else [{"type": text_type, "text": body}] for body in bodies)
            joined.append(run[0] | {"content": [block for each in lists for block in each]})
    return joined
