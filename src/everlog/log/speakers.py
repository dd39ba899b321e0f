"""Who spoke each stretch of a message: the user, the agent, a tool, the host, or everlog.

A message's role does not settle that. A host puts its own notices in the user's role, the user answers a question
inside a tool result, and everlog's own text comes back in both. Where it is doubtful, the words stay with the role.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from everlog import formats
from everlog.core.errors import EverlogError
from everlog.core.escaping import leading_wrapped
from everlog.core.records import Head, Json, Origin, Privacy, Role
from everlog.core.times import now
from everlog.formats import Call, Result, View
from everlog.log.events import Message
from everlog.log.session_log import SessionLog

OWN_TOOL = re.compile(
    r"(?P<server>.{0,200}everlog.{0,200}[_.:/-])?"
    r"memory_(?:(?P<reads>search|get|resume)|remember|forget|write|consolidate)",
    re.I,
)
"""The whole name of one of everlog's tools: bare, or as a host spells it after the server's name."""
_OWN_ANSWER = (
    r"<everlog-|(?:Remembered as |Kept as history only \(|Forgot )note:|No match\. Try other words, or exact"
    r"|\A(?:Nothing is due\.\Z|Wrote (?:memory|topics|state)/.*\.\Z|Error: .*memory_)"
)
"""Other products have tools of the same names, so under a bare name only the answer tells whose tool it was."""
_ASKS_USER = ("askuserquestion", "askuser", "askhuman", "askfollowupquestion", "requestuserinput")
"""The tools whose result is what the user answered, in lower case and without `_`."""

_HOST_TAGS = (
    "system-reminder|user-prompt-submit-hook|ide_(?:opened_file|selection|diagnostics)|teammate-message"
    "|command-(?:name|message|args)|local-command-(?:caveat|stdout|stderr)|bash-(?:stdout|stderr)"
    "|(?:task|bash|agent)-notification|subagent_notification|environment_context|turn_aborted|user_shell_command"
    "|hook_prompt"
)
_NOTICE_START = re.compile(rf'<({_HOST_TAGS}|everlog-[a-z]{{1,12}}(?=>\n))(?: \w+="[^"\n]*")*>(?! )')
_NOTICE_TRAILER = r"\n(?:Read (?:the|its) output|Full transcript available)[^\n]*"
"""Claude Code writes this line after the tag that closes a task's notification."""
_ORIGINS: dict[Role, Origin] = {"system": "system", "user": "user", "assistant": "agent", "tool": "tool"}
_MAX_LABEL = 1_000
_CALLS_BACK = 200
"""How many messages before a result its call is looked for."""

Piece = tuple[Origin, str]
"""Who spoke, and the words. The pieces of a text add up to that text."""


class Span(NamedTuple):
    """A stretch of a message that has one speaker. The host counts as `system`."""

    origin: Origin
    role: Role
    text: str
    offset: int
    """Where it starts in the message's text, as `get` returns that."""


@dataclass(frozen=True, eq=False, repr=False)
class ParsedMessage:
    """A message together with the calls that it answers, which is all that is needed to tell who spoke."""

    event: Message
    view: View
    answered: dict[str, Call]
    """By id."""

    @property
    def number(self) -> int:
        return self.event.number

    @cached_property
    def user_words(self) -> str:
        """All that the user said in it, and nothing else."""
        pieces = [piece for result in self.view.results for piece in self._in_result(result, result.text)]
        pieces += self._in_text(self.view.text)
        return "\n".join(words for origin, text in pieces if origin == "user" and (words := text.strip()))

    @property
    def agent_words(self) -> str:
        """What the agent said in it, without its reasoning and its calls."""
        return self.view.text.strip() if self.view.role == "assistant" and self.event.origin == "agent" else ""

    @property
    def words(self) -> str:
        """What the user or the agent said. Never a tool's words, nor a host's."""
        return self.agent_words or self.user_words

    def with_user_words_only(self) -> "ParsedMessage":
        return replace(self, view=View("user", self.user_words), answered={})

    def spans(self, mask: Callable[[str], str]) -> Iterator[Span]:
        """The whole message in the order of `formats.text_of`. Each part is masked before it is split up."""
        view, offset = self.view, 0
        parts: list[tuple[Role, list[Piece]]] = [("assistant", [("agent", mask(view.thinking))])]
        parts += [("tool", self._in_result(result, mask(result.text))) for result in view.results]
        parts += [(view.role, self._in_text(mask(view.text))), (view.role, [("tool", mask(view.material))])]
        for call in view.calls:
            text = mask(formats.text_of(View("assistant", calls=(call,))))
            parts.append(("assistant", [("everlog" if OWN_TOOL.fullmatch(call.name) else "agent", text)]))
        for role, pieces in parts:
            for origin, text in pieces:
                if text.strip():
                    is_host = origin == "system" and role != "assistant"
                    yield Span(origin, "user" if origin == "user" else "system" if is_host else role, text, offset)
                offset += len(text)
            offset += any(text for _, text in pieces)  # The line break between two parts.

    def _in_text(self, text: str) -> list[Piece]:
        if self.view.role in ("user", "tool") or self.event.origin == "everlog":
            return split_user_text(text)
        return _after_own(text, self.event.origin)

    def _in_result(self, result: Result, text: str) -> list[Piece]:
        call = self.answered.get(result.call_id)
        if call and (own := OWN_TOOL.fullmatch(call.name)) and (own["server"] or re.search(_OWN_ANSWER, text)):
            return [("everlog", text)]
        is_error = result.failed or text.startswith(("Error", "<tool_use_error>"))
        if call and call.name.lower().replace("_", "") in _ASKS_USER and not is_error:
            return _split_answers(text, call)
        return _after_own(text, "tool")


class MessageParser:
    """Pairs a session's results with their calls. Given messages in order, it seldom has to read the log."""

    def __init__(self, log: SessionLog) -> None:
        self._log = log
        self._open: dict[str, Call] = {}
        self._last = -1
        self._unread: Head | None = None
        """Where the present run of consecutive messages began, while earlier calls may still be found there."""

    def parse(self, message: Message) -> ParsedMessage:
        if message.number != self._last + 1:
            self._open, self._unread = {}, message.head
        view, self._last = message.view, message.number
        calls = (self._open.pop(result.call_id, None) or self._earlier(result.call_id) for result in view.results)
        answered = {call.id: call for call in calls if call}
        self._open |= {call.id: call for call in view.calls}
        return ParsedMessage(message, view, answered)

    def _earlier(self, id: str) -> Call | None:
        messages = islice(self._log.messages_back(self._unread), _CALLS_BACK) if self._unread else ()
        found = next((call for message in messages for call in message.view.calls if call.id == id), None)
        self._unread = self._unread if found else None  # Or a log of results with no calls would be read for each.
        return found


def parse_all(log: SessionLog, messages: Iterable[Message]) -> Iterator[ParsedMessage]:
    """`messages` are in the order of the log."""
    return map(MessageParser(log).parse, messages)


def new_message(
    message: Json,
    *,
    privacy: Privacy,
    at: datetime | None = None,
    speaker: str | None = None,
    source: str | None = None,
    origin: Origin | None = None,
    typed: str | None = None,
) -> Message:
    """The event for `message`. Its origin follows from its role, unless the caller knows better."""
    for what, label in (("speaker", speaker), ("message's id", source)):
        if not isinstance(label, str | None) or len(label or "") > _MAX_LABEL:
            raise EverlogError(f"The {what} is not text, or is over {_MAX_LABEL:,} characters. Pass a short name.")
    if origin is None:
        view = formats.read(message)
        is_ours = view.role == "user" and speakers_in(view.text) == {"everlog"}
        origin = "everlog" if is_ours else _ORIGINS[view.role]
    return Message(
        message=message,
        at=at or now(),
        origin=origin,
        privacy=privacy,
        source=source,
        speaker=speaker or None,
        typed=typed or None,
    )


def speakers_in(user_text: str) -> set[Origin]:
    return {origin for origin, text in split_user_text(user_text) if text.strip()}


def split_user_text(text: str) -> list[Piece]:
    """Text in the user's role, split into the user's words, the host's notices and everlog's own text."""
    own = leading_wrapped(text)
    pieces: list[Piece] = [("everlog", own)] if own else []
    text, done = text[len(own) :], 0
    for tag, start, end in _notices(text):
        pieces += [("user", text[done:start]), *_in_notice(tag, text[start:end], text)]
        done = end
    return [*pieces, ("user", text[done:])]


def _notices(text: str) -> Iterator[tuple[str, int, int]]:
    """The tag, start and end of each notice.

    A notice has a tag that hosts are known to use, is closed, and opens the text or stands on lines of its own.
    One in a code fence, or after a line that ends in a colon, is something that the user is showing.
    """
    done = seen = fences = 0
    unclosed: set[str] = set()
    for opening in _NOTICE_START.finditer(text):
        tag, start = opening[1], opening.start()
        if start < done or tag in unclosed:
            continue
        before, is_next = text[seen:start], seen == done
        fences, seen = fences + before.count("```"), start
        is_adjacent = is_next and not before.strip()
        is_apart = before.rstrip(" \t").endswith("\n") and not before.rstrip().endswith((":", "：")) and not fences % 2
        if not (is_adjacent or is_apart):
            continue
        closing = text.find(f"</{tag}>", start)
        if closing < 0 and opening[0] != text:  # A tag with nothing else holds no words of the user's either.
            unclosed.add(tag)
            continue
        end = closing + len(f"</{tag}>") if closing >= 0 else len(text)
        if is_adjacent or re.compile(r"[ \t\r]*(?:\n|<|\Z)").match(text, end):
            trailer = re.compile(_NOTICE_TRAILER).match(text, end) if tag.endswith("-notification") else None
            done = seen = trailer.end() if trailer else end
            yield tag, start, done


def _in_notice(tag: str, notice: str, whole: str) -> list[Piece]:
    """The user's words in a notice are a slash command that they gave a request to, and that request."""
    if tag.startswith("everlog-") or "\n</everlog-" in notice:  # Claude Code wraps a hook's output once more.
        return [("everlog", notice)]
    if tag not in ("command-name", "command-args") or not _has_request(whole[:2_000]):
        return [("system", notice)]
    opening, closing = notice.index(">") + 1, notice.rindex("<")
    return [("system", notice[:opening]), ("user", notice[opening:closing]), ("system", notice[closing:])]


def _has_request(command: str) -> bool:
    """A built-in command has its name first, and one word after it is a setting's value, as in `/model opus`."""
    is_setting = re.match(r"(?s)\s*<command-name>.*<command-args>[\w.\[\]-]*</command-args>", command, re.A)
    return not is_setting and re.search(r"<command-args>\s*+(?!</command-args>)", command) is not None


def _after_own(text: str, origin: Origin) -> list[Piece]:
    """A handoff or a recall that comes back at the start of someone else's text is still everlog's."""
    own = leading_wrapped(text)
    return [("everlog", own), (origin, text[len(own) :])]


def _split_answers(text: str, call: Call) -> list[Piece]:
    """The result of a question to the user. Hosts repeat the questions in it, and those are not the user's words."""
    listed = call.arguments.get("questions")
    asked = [each.get("question") for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    echoes = "|".join(re.escape(f'"{question}"="') for question in asked if isinstance(question, str))
    if text.startswith("{"):  # Codex and Gemini CLI give JSON, whose strings are keys or answers.
        strings = re.finditer(r'"((?:[^"\\]++|\\.)*+)"(\s*:)?', text)
        answers = [found.span(1) for found in strings if not found[2] and found[1] not in asked]
    elif echoes:  # Claude Code gives `"question"="answer", "question"="answer". You can now continue…`
        pattern = rf'(?:{echoes})(.*?)(?=", (?:{echoes})|"?\.(?: You can now continue[^\n]*)?\s*\Z|\Z)'
        answers = [found.span(1) for found in re.finditer(pattern, text, re.S)]
    else:
        answers = [(0, len(text))]
    pieces: list[Piece] = []
    done = 0
    for start, end in answers:
        pieces += [("tool", text[done:start]), ("user", text[start:end])]
        done = end
    return [*pieces, ("tool", text[done:])]
