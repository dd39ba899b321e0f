"""The latest sessions at a glance, for the handoff. A hook waits for this, so it reads only the ends of their logs."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from everlog.core.escaping import one_line, quoted
from everlog.core.times import to_minute
from everlog.core.visibility import Reader
from everlog.log.events import Detail, Event, Message, Retention, Rewind
from everlog.log.session_log import SessionLog, latest_sessions
from everlog.log.speakers import ParsedMessage, parse_all
from everlog.log.turns import todos, turns
from everlog.store import Store

_LOGS_OPENED = 200
_MESSAGES_READ, _RECENT_MESSAGES, _END_MESSAGES = 300, 60, 12
_SCANNED_EVENTS = 5_000
"""In a longer log, a title or a branch is found only within `_MESSAGES_READ` events of its ends."""
_MAX_TASKS = 10
_SUBSTANTIAL_CHARACTERS = 120


class Glance:
    """One session, as far as `reader` may see it. `shorten` gives the form of a ref to show."""

    def __init__(self, log: SessionLog, last: Message, reader: Reader, shorten: Callable[[str], str]) -> None:
        self.last = last
        self._log, self._reader, self._shorten = log, reader, shorten

    @property
    def branch(self) -> str | None:
        return self._details.get("branch")

    @cached_property
    def plan(self) -> list[tuple[ParsedMessage, str]]:
        """The open items of the agent's last to-do list, each with the message that set it."""
        lists = ((m, items) for m in self._recent for call in m.view.calls if (items := todos(call)) is not None)
        return [(message, todo.text) for message, items in islice(lists, 1) for todo in items if todo.is_open]

    def in_brief(self) -> list[str]:
        """What it was about, and how its last answer began."""
        answer = _substantial_answer(self._read_back(_END_MESSAGES, _END_MESSAGES))
        return [self._heading(), *([f"  {self._said('Ended', answer, answer.agent_words, 200)}"] if answer else [])]

    def open_work(self) -> list[str]:
        """Where it stopped. The most useful lines come first, since the last are cut if there is no room."""
        messages = self._recent
        by_user = [m for m in messages if m.user_words]
        by_agent = [m for m in messages if m.agent_words and m.number > (by_user[0].number if by_user else 0)]
        lines = [self._heading()]
        lines += [self._said("The user last said", m, m.user_words, 400) for m in by_user[:1]]
        lines += [self._said("The agent last said", m, m.agent_words, 700) for m in by_agent[:1]]
        lines += [self._said(*item) for item in _unfinished(messages)]
        lines += [self._said("Open task", *task) for task in self.plan[:_MAX_TASKS]]
        lines += [self._said("Earlier the user said", m, m.user_words) for m in by_user[1:3]]
        if (answer := _substantial_answer(messages)) and answer not in by_agent[:1]:
            lines.append(self._said("Earlier the agent said", answer, answer.agent_words, 400))
        return lines

    def _heading(self) -> str:
        events = islice(self._log.between(1), _END_MESSAGES)
        opening = [e for e in events if isinstance(e, Message) and not e.erased and self._reader.may_see(e.privacy)]
        gone = self._abandoned(opening)
        asked = (m for m in parse_all(self._log, opening) if (m.prompt or m.command) and m.number not in gone)
        first = next(asked, None)
        titles = map(self._details.get, ("name",) if gone else Detail.TITLES)
        title = next(filter(None, titles), None) or (topic_of(first.prompt or first.command) if first else "")
        branch = f", on {one_line(self._reader.shown(self.branch), 80)}" if self.branch else ""
        return self._said(f"- {to_minute(self.last.at)}{branch}", first or self.last, title, 140).removesuffix(": ")

    def _abandoned(self, opening: Sequence[Message]) -> set[int]:
        rewinds = [event for event in self._details_and_rewinds if isinstance(event, Rewind)]
        return {each.number for each in opening if any(each.number in rewind.abandoned for rewind in rewinds)}

    def _said(self, label: str, message: ParsedMessage | Message, text: str, limit: int = 200) -> str:
        words = one_line(re.sub(r"(?m)^#+ |\*\*", "", self._reader.shown(text[: limit * 20])), limit)
        return f"{label} ({self._shorten(self._log.ref(message.number))}): {quoted(words)}"

    @cached_property
    def _details(self) -> dict[str, str]:
        return {each.name: each.value for each in self._details_and_rewinds if isinstance(each, Detail)}

    @cached_property
    def _details_and_rewinds(self) -> list[Event]:
        """Events, oldest first, among which are the log's details and rewinds."""
        log = self._log
        if log.head().seq <= _SCANNED_EVENTS:
            return list(log.of_kinds(Detail, Rewind))
        return [*islice(log.read(), _MESSAGES_READ), *reversed(list(islice(log.read_back(), _MESSAGES_READ)))]

    @cached_property
    def _recent(self) -> list[ParsedMessage]:
        return self._read_back(_RECENT_MESSAGES, _MESSAGES_READ)

    def _read_back(self, least: int, most: int) -> list[ParsedMessage]:
        """The `least` latest messages, newest first, and up to `most` if it takes more to reach a prompt."""
        events: list[Message] = []
        has_prompt = False
        for event in islice(self._log.messages_back(), most):
            events += [event] if self._reader.may_see(event.privacy) else []
            has_prompt |= event.is_prompt
            if has_prompt and len(events) >= least:
                break
        return list(parse_all(self._log, reversed(events)))[::-1]


def latest(store: Store, reader: Reader, most: int, shorten: Callable[[str], str]) -> list[Glance]:
    """The other sessions of the reader's project that were spoken in last, newest first."""
    found: list[Glance] = []
    ends = ((log, next(log.read_back(), None)) for log in latest_sessions(store))
    # Retiring a session writes to its log, which does not make it recent.
    active = ((log, end) for log, end in ends if end and not (isinstance(end, Retention) and end.retired))
    for log, end in islice(active, _LOGS_OPENED):
        if len(found) == most and found[-1].last.at >= end.written:
            break  # An import writes old sessions last, but nothing is said after it is written.
        settings = log.settings() if log.session != reader.session and end.head.messages else None
        if settings is None or settings.parent or reader.project not in (None, settings.project):
            continue
        last = next((event for event in log.live_back() if isinstance(event, Message)), None)
        if last and reader.may_open(log.session, settings):
            found.append(Glance(log, last, reader, shorten))
            found = sorted(found, key=lambda each: each.last.at, reverse=True)[:most]
    return found


def topic_of(prompt: str) -> str:
    """A plan or a brief is named by the heading that it has in its first lines."""
    headings = (line for line in prompt.split("\n", 3)[:3] if line.startswith("# "))
    return next(headings, prompt).removeprefix("# ")


def _substantial_answer(newest_first: Sequence[ParsedMessage]) -> ParsedMessage | None:
    """The latest closing answer that says more than "Pushed.", or else the latest."""
    answers = [turn.answer for turn in turns(reversed(newest_first)) if turn.answer][::-1]
    return next(
        (each for each in answers if len(each.agent_words) >= _SUBSTANTIAL_CHARACTERS), next(iter(answers), None)
    )


def _unfinished(messages: Sequence[ParsedMessage]) -> Iterator[tuple[str, ParsedMessage, str]]:
    """What the agent had not dealt with after its last step. `messages` run from the newest back."""
    finished = set()
    for message in messages:
        view = message.view
        finished |= {result.call_id for result in view.results}
        yield from (("Open: a tool failed", message, result.text) for result in view.results if result.failed)
        if view.role == "user" and message.user_words and message is messages[0]:
            yield "Open: no answer yet to", message, one_line(message.user_words, 60)
        if view.role == "assistant":
            unfinished = (call for call in view.calls if call.id not in finished)
            yield from (("Open: no result yet for", message, f"{call.name} {call.arguments}") for call in unfinished)
            return
