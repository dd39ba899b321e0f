"""A session's context window, computed from its log: the last compaction, and every event since."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from everlog.condense.summaries import Condensed
from everlog.context.ledger.lines import Ledger
from everlog.context.parts import Part, PartFactory, prompt_length
from everlog.context.request import RequestAssembler, size_of
from everlog.context.usage import UsageCorrection
from everlog.core.escaping import wrap
from everlog.core.records import Head, Json, SessionSettings, record_of
from everlog.log.events import (
    Compaction,
    Erasure,
    Event,
    Flushed,
    Injection,
    Message,
    Rewind,
    Shortened,
    Tombstone,
    Unanswered,
    UsageReported,
)
from everlog.log.session_log import SessionLog
from everlog.log.speakers import MessageParser

if TYPE_CHECKING:
    from everlog.condense.spend import Spend


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    window: int
    reserve: int
    tokens: int
    """The size of the next request before any compaction, corrected by reported usage."""
    fullness: float
    """The share of the budget in use. Past 1, the next `context()` compacts."""
    parts: dict[str, int]
    """Tokens by part, in everlog's own count: system, notes, task, digest, recall, user, assistant and tool."""
    messages: int
    compactions: int
    problems: tuple[str, ...] = ()
    """Damage in the store that was skipped, each with its remedy."""
    spend: "Spend | None" = None
    """Today's use of the model in the whole space, if there is a model."""


class Window:
    def __init__(self, log: SessionLog, factory: PartFactory, head: Head) -> None:
        """The window as it stood at `head`."""
        self.factory = factory
        self.head = head
        self.parts: list[Part] = []
        self.ledger = Ledger()
        self.usage = UsageCorrection()
        self.compaction: Compaction | None = None
        self.cycle = 0
        """How many compactions came before."""
        self.notes: Json | None = None
        """Which notes the model has been shown. None before the first request."""
        self.recalled = 0
        """The last message that recall was tried for."""
        self.has_flushed = False
        """Whether there was a flush since the last compaction."""
        self.warned = 0.0
        """The last share of the window that the agent was warned of since then."""
        self.is_erased = False
        """Whether an erase has changed what was sent before, so that a compaction is due."""
        self.has_new_prompt = False
        """Whether `set_system` has changed what was sent before, so that a compaction is due."""
        self.whole = 0
        """The tokens of every message so far: what a request would take with no compaction."""
        self.condensed = Condensed()
        self._log, self._parser = log, MessageParser(log)
        self._lacks_reasoning = False
        since = []
        for event in log.live_back(head):
            if isinstance(event, Compaction):
                self._restore(event)
                break
            since.append(event)
        self._shortened = {event.number: event.message for event in since if isinstance(event, Shortened)}
        self.parts = list(map(self._as_sent, self.parts))
        self.request = RequestAssembler(factory, self.parts)
        self._apply(reversed(since))

    def advanced(self, head: Head) -> "Window":
        """The window at a later `head`: this one, if it only had to grow."""
        if head == self.head:
            return self
        if head.extends(self.head):
            news = [event for event in self._log.read(after=self.head.seq) if event.head.seq <= head.seq]
            return self._with(news, head)
        return Window(self._log, self.factory, head)

    def after(self, event: Event) -> "Window":
        """The window once the log's next `event` is there too: this one, if it only had to grow."""
        return self._with([event], event.head)

    def compaction_to(self, parts: list[Part], ledger: Ledger, reason: str, notes: Json, flushed: int) -> Compaction:
        """The event that replaces this window with `parts`. It holds all that `_restore` needs."""
        return Compaction(
            reason=reason,
            cycle=self.cycle + 1,
            before=self.request.tokens,
            after=size_of(self.factory, parts),
            whole=self.whole,
            recalled=self.recalled,
            flushed=flushed,
            usage=asdict(self.usage),
            notes=notes,
            parts=[part.stored() for part in parts],
            ledger=ledger.stored(),
        )

    def tokens_after(self, number: int) -> int:
        """Of the conversation's messages that follow message `number`."""
        return sum(part.tokens for part in self.parts if part.number > number and not part.is_system_prompt)

    def attached(self, numbers: list[int]) -> list[Part]:
        """For each of these messages that has attachments, a part with those alone."""
        messages = (event.message for number in numbers if (event := self._log.message(number)))
        return list(filter(None, map(self.factory.attachments_of, messages)))

    def _with(self, news: list[Event], head: Head) -> "Window":
        if any(isinstance(event, Compaction | Rewind | Shortened) for event in news):
            return Window(self._log, self.factory, head)
        self._apply(news)
        self.head = head
        return self

    def _restore(self, compaction: Compaction) -> None:
        kept = self._log.messages_at(entry["number"] for entry in compaction.parts if "number" in entry)
        sources = {number: self._parser.parse(message) for number, message in kept.items()}
        parts = (self.factory.restored(entry, sources.get(entry.get("number", 0))) for entry in compaction.parts)
        self.parts = [part for part in parts if part]
        self.compaction, self.cycle, self.whole = compaction, compaction.cycle, compaction.whole
        self.ledger, self.usage = Ledger.restored(compaction.ledger), record_of(UsageCorrection, compaction.usage)
        self.notes, self.recalled = compaction.notes, compaction.recalled
        self.condensed = self.condensed.after(compaction)

    def _apply(self, events: Iterable[Event]) -> None:
        for event in events:
            self.condensed = self.condensed.after(event)
            match event:
                case Message():
                    self._add_message(event)
                case Tombstone() | Erasure():
                    self.is_erased = True
                case Injection():
                    self._inject(event)
                case Unanswered():
                    self.request.end_turn()
                case UsageReported():
                    self.usage = UsageCorrection(event.counted, event.reported)
                case Flushed():
                    self.has_flushed = True

    def _inject(self, event: Injection) -> None:
        if event.what == "notes":
            self.notes = event.shown
        else:
            self.recalled, self.warned = event.for_ or 0, event.warns_at or self.warned
        if not event.text:
            return
        part = self.factory.written(event.what, event.text)
        if event.at_start:
            self.parts.insert(prompt_length(self.parts), part)
            self.request = RequestAssembler(self.factory, self.parts)
        else:
            for each in (part, *self.attached(event.attaches or [])):
                self._add(each)

    def _add_message(self, event: Message) -> None:
        """The Responses API refuses the rest of a turn without its reasoning, so once that is erased it goes too."""
        part = self.factory.whole(self._parser.parse(event))
        part = self.factory.without_thinking(part) if part and event.stale_thinking else part
        is_same_turn = event.origin == "agent" and not event.view.is_reasoning
        self._lacks_reasoning = event.reasoning or (self._lacks_reasoning and is_same_turn)
        if part and self._lacks_reasoning:
            ref = f"{self.factory.session}#{part.number}"
            part = self.factory.written("new", wrap("notice", f"{ref} is left out, as it rests on erased reasoning."))
        if part and part.view.hides_earlier:
            self.notes = None  # The model no longer sees them, so the next request lists them again.
        if part and event.replaces_prompt:
            self._replace_prompt(part)
        else:
            self._add(part)

    def _replace_prompt(self, prompt: Part) -> None:
        self.has_new_prompt |= self.notes is not None or any(part.by_model for part in self.parts)
        self.parts = [prompt, *(part for part in self.parts if not part.is_system_prompt)]
        self.request = RequestAssembler(self.factory, self.parts)

    def _add(self, part: Part | None) -> None:
        if part:
            self.whole += part.tokens if part.source else 0
            self.parts.append(part := self._as_sent(part))
            self.request.add(part)

    def _as_sent(self, part: Part) -> Part:
        return self.factory.cut_to(part, self._shortened[part.number]) if part.number in self._shortened else part


def budget_of(window: Window, settings: SessionSettings) -> int:
    return window.usage.budget(settings.window, settings.reserve + settings.preamble)


def group_of(part: Part) -> str:
    return part.view.role if part.why in ("recent", "new", "lasting") else part.why


def status_of(window: Window, settings: SessionSettings, problems: tuple[str, ...] = ()) -> Status:
    parts: Counter[str] = Counter()
    for part in window.parts:
        parts[group_of(part)] += part.tokens
    return Status(
        window=settings.window,
        reserve=settings.reserve,
        tokens=window.usage.corrected(window.request.tokens),
        fullness=window.request.tokens / max(budget_of(window, settings), 1),
        parts=dict(parts),
        messages=window.head.messages,
        compactions=window.cycle,
        problems=problems,
    )
