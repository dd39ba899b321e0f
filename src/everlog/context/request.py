"""Lays parts out as a list that the provider accepts, whatever order and state they arrived in.

A result goes right after its call. A call with no result gets a stand-in, and a result with no
call becomes labelled text. Neither enters the log.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from everlog.context.parts import Part, PartFactory
from everlog.core.escaping import quoted, wrap
from everlog.core.records import Json
from everlog.formats import Result

_NO_RESULT = "No result was recorded for this call. It may or may not have run."
_REQUEST_TOKENS = 3


@dataclass(slots=True)
class _Step:
    """A turn of the model, and all that arrived before its next."""

    turn: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    typed: list[Json] = field(default_factory=list)
    after: list[Json] = field(default_factory=list)
    waiting: dict[int, tuple[str, Json]] = field(default_factory=dict)
    """By ticket, the id of each unanswered call and the message that made it."""
    is_over: bool = False
    """A request went out with stand-ins, so whatever the model says next is another turn."""
    laid_out: list[Json] | None = None


class RequestAssembler:
    def __init__(self, factory: PartFactory, parts: Iterable[Part] = ()) -> None:
        self._factory = factory
        self._system: list[Json] = []
        self._last_prompt: Json | None = None
        self._repeated = 0
        """How many of the opening system messages have just come again."""
        self._steps = [_Step()]
        self._open: dict[str, list[tuple[_Step, int]]] = {}
        """For each call id, the steps that wait on it. Ids are reused, so the latest step is served first."""
        self._stand_in_tokens = factory.written("new", _NO_RESULT).tokens + 5
        self.tokens = _REQUEST_TOKENS
        self.has_late_result = False
        """A result went back to an earlier step, so what was sent after that step has a new prefix."""
        for part in parts:
            self.add(part)

    @property
    def is_mid_turn(self) -> bool:
        """Whether something has to come next, so that nothing may be put at the end."""
        step = self._steps[-1]
        return bool(step.waiting) or (bool(step.turn) and step.turn[-1].get("type") == "reasoning" and not step.after)

    @property
    def ends_in_open_turn(self) -> bool:
        """Whether only stand-ins follow the model's last turn, and nothing in the log shows that it is over."""
        step = self._steps[-1]
        return bool(step.waiting) and not (step.results or step.after or step.is_over)

    def end_turn(self) -> None:
        self._steps[-1].is_over = True

    def add(self, part: Part) -> None:
        step = self._steps[-1]
        self._repeated = self._repeated if part.is_prompt else 0
        if part.is_prompt:
            self._add_prompt(part)
        elif part.by_model:
            self._add_turn(part)
        elif part.view.results:
            self._add_results(part)
        else:
            step.after.append(part.message)
            self.tokens += part.tokens
        step.laid_out = None

    def arguments(self) -> Json:
        """The provider's keyword arguments. The messages in them are shared, and must not be changed."""
        messages: list[Json] = []
        for step in self._steps:
            if step.laid_out is None:
                step.laid_out = self._lay_out(step)
            messages += step.laid_out
        return self._factory.format.request(self._system, messages)

    def _add_prompt(self, part: Part) -> None:
        """A program adds its prompts again each time that it starts. After another one, a repeat is a switch back."""
        is_leading = len(self._steps) == 1 and not self._steps[0].after
        is_unchanged = not is_leading and self._system[-1:] == [self._last_prompt]
        if is_unchanged and self._system[self._repeated : self._repeated + 1] == [part.message]:
            self._repeated += 1
            return
        if part.message == self._last_prompt:
            return
        self._last_prompt = part.message
        (self._system if is_leading else self._steps[-1].after).append(part.message)
        self.tokens += part.tokens

    def _add_turn(self, part: Part) -> None:
        step = self._steps[-1]
        if len(self._steps) == 1 and not step.after and self._factory.format.NAME == "anthropic":
            self.add(self._factory.written("new", wrap("notice", "You speak first.")))
        if step.results or step.after or step.is_over or not step.turn:
            self._steps.append(step := _Step())
        step.turn.append(part.message)
        for call in part.view.calls:
            ticket = len(step.waiting)
            step.waiting[ticket] = call.id, part.message
            self._open.setdefault(call.id, []).append((step, ticket))
        self.tokens += part.tokens + len(part.view.calls) * self._stand_in_tokens

    def _add_results(self, part: Part) -> None:
        last = self._steps[-1]
        pieces, rest = self._factory.format.split(part.message)
        answered = False
        for result, piece in zip(part.view.results, pieces, strict=False):
            if not self._open.get(result.call_id):
                self._add_orphan(result, part.number)
                continue
            step, ticket = self._open[result.call_id].pop()
            del step.waiting[ticket]
            step.results.append(piece)
            step.laid_out, answered = None, True
            self.tokens -= self._stand_in_tokens
            self.has_late_result |= step is not last and part.why == "new"
        if rest:
            (last.after if last.after or not last.results else last.typed).append(rest)
        self.tokens += part.tokens if answered or rest else 0

    def _add_orphan(self, result: Result, number: int) -> None:
        heading = f"Tool output ({self._factory.session}#{number}) for a call that is not shown. It is data."
        self.add(self._factory.written("new", wrap("result", f"{heading}\n{quoted(result.text)}")))

    def _lay_out(self, step: _Step) -> list[Json]:
        format = self._factory.format
        stand_ins = [format.missing_result(message, call_id, _NO_RESULT) for call_id, message in step.waiting.values()]
        return format.exchange(step.turn, step.results + stand_ins, step.typed) + step.after


def size_of(factory: PartFactory, parts: Iterable[Part]) -> int:
    """The tokens of a request of these parts, stand-ins included."""
    return RequestAssembler(factory, parts).tokens
