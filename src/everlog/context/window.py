"""The working set as a function of the log: the last compaction, and every event since."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from everlog.context.compaction.compactor import Plan
from everlog.context.ledger.lines import Ledger
from everlog.context.parts import Part, PartFactory, prompt_length
from everlog.context.request import RequestAssembler, size_of
from everlog.context.usage import Usage
from everlog.core.escaping import wrap
from everlog.core.records import Event, Head, Json, SessionSettings, record_of
from everlog.log.session_log import SessionLog

if TYPE_CHECKING:
    from everlog.condense.spend import Spend

MODEL_EVENTS = ("observation", "progress")
"""Written in the background. They change no request before the next compaction."""


class Window:
    def __init__(self, log: SessionLog, factory: PartFactory, head: Head) -> None:
        """The window as it stood at `head`."""
        self.factory = factory
        self.head = head
        self.parts: list[Part] = []
        self.ledger = Ledger()
        self.usage = Usage()
        self.compaction: Event | None = None
        self.cycle = 0
        """How many compactions came before."""
        self.notes: Json | None = None
        """What the notebook said it had shown. None until the session has begun."""
        self.recalled = 0
        """The last message that recall was tried for."""
        self.flushed = 0
        """The last message that the journal has."""
        self.has_flushed = False
        """In this cycle."""
        self.is_erased = False
        """An erasure has changed what was sent before."""
        self.whole = 0
        """The tokens of every message so far: what a request would take with no compaction."""
        self.marks: list[Event] = []
        """The compaction and the later events that say what a model has made of the session."""
        self._lacks_reasoning = False
        since = []
        for event in log.live_back(before=head.seq + 1):
            if event.kind == "compaction" and not event.erased:
                self._restore(log, event)
                break
            since.append(event)
        self.request = RequestAssembler(factory, self.parts)
        self._apply(reversed(since))

    def advanced(self, log: SessionLog, head: Head) -> "Window":
        """The window at a later `head`: this one, if it only had to grow."""
        if head == self.head:
            return self
        if head.generation == self.head.generation and head.seq > self.head.seq:
            news = [event for event in log.store.read(log.name, after=self.head.seq) if event.head.seq <= head.seq]
            return self._with(log, news, head)
        return Window(log, self.factory, head)

    def after(self, log: SessionLog, event: Event) -> "Window":
        """The window once the log's next `event` is there too: this one, if it only had to grow."""
        return self._with(log, [event], event.head)

    def compaction_body(self, plan: Plan, reason: str, notes: Json, flushed: int) -> Json:
        """All that `_restore` needs, so that nothing before a compaction has to be read again."""
        return {
            "reason": reason,
            "cycle": self.cycle + 1,
            "before": self.request.tokens,
            "after": size_of(self.factory, plan.parts),
            "whole": self.whole,
            "recalled": self.recalled,
            "flushed": flushed,
            "usage": asdict(self.usage),
            "notes": notes,
            "parts": [part.stored() for part in plan.parts],
            "ledger": plan.ledger.stored(),
        }

    def _with(self, log: SessionLog, news: list[Event], head: Head) -> "Window":
        if any(event.kind in ("compaction", "rewind") for event in news):
            return Window(log, self.factory, head)
        self._apply(news)
        self.head = head
        return self

    def _restore(self, log: SessionLog, compaction: Event) -> None:
        body = compaction.body
        events = log.messages_at(entry["number"] for entry in body["parts"] if "number" in entry)
        parts = (self.factory.restored(entry, events.get(entry.get("number", 0))) for entry in body["parts"])
        self.parts = [part for part in parts if part]
        self.compaction, self.cycle, self.marks = compaction, body["cycle"], [compaction]
        self.ledger, self.usage = Ledger.restored(body["ledger"]), record_of(Usage, body["usage"])
        self.notes, self.recalled, self.flushed = body["notes"], body["recalled"], body["flushed"]
        self.whole = body["whole"]

    def _apply(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.kind in (*MODEL_EVENTS, "flush"):
                self.marks.append(event)
            if event.kind == "message":
                self._add_message(event)
            elif event.erased or event.kind == "erasure":
                self.is_erased = True
            elif event.kind == "injection":
                self._inject(event.body)
            elif event.kind == "unanswered":
                self.request.end_turn()
            elif event.kind == "usage":
                self.usage = record_of(Usage, event.body)
            elif event.kind == "flush":
                self.flushed, self.has_flushed = event.body["through"], True

    def _inject(self, body: Json) -> None:
        if body["what"] == "notes":
            self.notes = body["shown"]
        else:
            self.recalled = body["for"]
        if not body["text"]:
            return
        part = self.factory.written(body["what"], body["text"])
        if body.get("at_start"):
            self.parts.insert(prompt_length(self.parts), part)
            self.request = RequestAssembler(self.factory, self.parts)
        else:
            self._add(part)

    def _add_message(self, event: Event) -> None:
        """The Responses API refuses the rest of a turn without its reasoning, so once that is erased it goes too."""
        part = self.factory.whole(event)
        is_same_turn = event.origin == "agent" and event.body.get("message", {}).get("type") != "reasoning"
        self._lacks_reasoning = "reasoning" in event.body or (self._lacks_reasoning and is_same_turn)
        if part and self._lacks_reasoning:
            ref = f"{self.factory.session}#{part.number}"
            part = self.factory.written("new", wrap("notice", f"{ref} is left out, as it rests on erased reasoning."))
        self._add(part)

    def _add(self, part: Part | None) -> None:
        if part:
            self.parts.append(part)
            self.request.add(part)
            self.whole += part.tokens if part.event else 0


# How full a window is.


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
    """Damage that was read past."""
    spend: "Spend | None" = None
    """Today's use of the model in the whole space, if there is a model."""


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
