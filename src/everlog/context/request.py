"""Lays parts out as a list that the provider accepts, whatever order and state they arrived in.

A result goes right after its call. A call with no result gets a stand-in, and a result with no call becomes
labelled text. None of these repairs is written to the log.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from everlog.context.parts import Part, PartFactory
from everlog.core.escaping import quoted, wrap
from everlog.core.records import Json
from everlog.formats import Result, ServerCalls
from everlog.formats.view import Image
from everlog.formats.weight import weigh

_NO_RESULT = "No result was recorded for this call. It may or may not have run."
_REQUEST_TOKENS = 3


@dataclass(slots=True)
class _Step:
    """One answer of the model, which providers call its `turn`, and all that arrived before its next."""

    turn: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    typed: list[Json] = field(default_factory=list)
    """What the user wrote in the messages that held the results."""
    after: list[Json] = field(default_factory=list)
    waiting: dict[int, tuple[str, Json]] = field(default_factory=dict)
    """The id of each unanswered call and the message that made it, by the call's place in the turn."""
    started: set[str] = field(default_factory=set)
    """The ids of the server calls that the turn started."""
    continues_program: bool = False
    """The turn's calls come from a program that the provider began to run in an earlier one."""
    ends_in_reasoning: bool = False
    is_over: bool = False
    """A request went out with stand-ins, so whatever the model says next is another turn."""
    laid_out: list[Json] | None = None


class RequestAssembler:
    def __init__(self, factory: PartFactory, parts: Iterable[Part] = ()) -> None:
        self._factory, self._format = factory, factory.format
        self._system: list[Json] = []
        self._last_prompt: Json | None = None
        self._repeated = 0
        """How many of the opening system messages have just been added again."""
        self._steps = [_Step()]
        self._unanswered: dict[str, list[tuple[_Step, int]]] = {}
        """For each call id, the steps that wait for its result. Ids are reused, so the latest is answered first."""
        self._async_calls: set[str] = set()
        """The ids of the calls whose results are sent wherever they arrive."""
        self._server_calls: dict[str, Json] = {}
        """The calls that the provider is still running, each with the message that started it."""
        self._detached: set[str] = set()
        """The ids of the server calls that lack their start or their end."""
        self._stand_in_tokens = factory.written("new", _NO_RESULT).tokens + 5
        self._size = 0
        self._images: list[Image] = []
        self.tokens = _REQUEST_TOKENS
        self.has_changed_prefix = False
        """A new message changed an earlier step, so the signed thinking after that step is no longer valid."""
        for part in parts:
            self.add(part)

    @property
    def is_mid_turn(self) -> bool:
        """Whether the model's turn is unfinished, so that everlog may not append any text of its own."""
        step = self._steps[-1]
        return bool(step.waiting or self._server_calls) or (step.ends_in_reasoning and not step.after)

    @property
    def ends_in_open_turn(self) -> bool:
        """Whether only stand-ins follow the model's last turn, and nothing in the log shows that it is over."""
        step = self._steps[-1]
        return bool(step.waiting) and not (step.results or step.after or step.is_over)

    def fits(self, budget: int) -> bool:
        """Whether the request is within `budget` tokens, and within the provider's limits on bytes and images."""
        return self.tokens <= budget and self._format.accepts(self._size, self._images)

    def end_turn(self) -> None:
        self._steps[-1].is_over = True

    def add(self, part: Part) -> None:
        step = self._steps[-1]
        self._repeated = self._repeated if part.is_system_prompt else 0
        if part.is_system_prompt:
            self._add_prompt(part)
        elif part.by_model:
            self._add_turn(part)
        elif part.view.results:
            self._add_results(part)
        else:
            step.after.append(part.message)
            self._count(part)
        step.laid_out = None
        if self._server_calls and not part.by_model:
            self._give_up_server_calls(part)

    def arguments(self) -> Json:
        """The provider's keyword arguments. The messages in them are shared, and must not be changed."""
        messages: list[Json] = []
        for step in self._steps:
            if step.laid_out is None:
                step.laid_out = self._lay_out(step)
            messages += step.laid_out
        return self._format.request(self._system, messages)

    def _add_prompt(self, part: Part) -> None:
        """A program adds its prompts again at each start, and these repeats are left out.

        A repeat that comes after a different system message switches back to the first one, and is sent.
        """
        is_leading = len(self._steps) == 1 and not self._steps[0].after
        is_unchanged = not is_leading and self._system[-1:] == [self._last_prompt]
        if is_unchanged and self._system[self._repeated : self._repeated + 1] == [part.message]:
            self._repeated += 1
            return
        if part.message == self._last_prompt:
            return
        self._last_prompt = part.message
        (self._system if is_leading else self._steps[-1].after).append(part.message)
        self._count(part)

    def _add_turn(self, part: Part) -> None:
        step = self._steps[-1]
        if len(self._steps) == 1 and not step.after and self._format.USER_SPEAKS_FIRST:
            self.add(self._factory.written("new", wrap("notice", "You speak first.")))
        if step.results or step.after or step.is_over or not step.turn:
            self._steps.append(step := _Step())
        step.turn.append(part.message)
        step.ends_in_reasoning = part.view.is_reasoning
        self._count(part)
        for call in part.view.calls:
            if call.is_async:
                self._async_calls.add(call.id)
                continue
            place = len(step.waiting)
            step.waiting[place] = call.id, part.message
            self._unanswered.setdefault(call.id, []).append((step, place))
            self.tokens += self._stand_in_tokens
        if part.view.server_calls:
            self._add_server_calls(part.view.server_calls, part.message)

    def _add_results(self, part: Part) -> None:
        last = self._steps[-1]
        pieces, rest = self._format.split(part.message)
        is_sent = rest is not None
        for result, piece in zip(part.view.results, pieces, strict=False):
            step = self._answered_step(result)
            if step is None:
                self._add_orphan(result, part.number)
                continue
            step.results.append(piece)
            step.laid_out, is_sent = None, True
            self.has_changed_prefix |= step is not last and part.why == "new"
        if rest:
            (last.after if last.after or not last.results else last.typed).append(rest)
        if is_sent:
            self._count(part)

    def _answered_step(self, result: Result) -> _Step | None:
        """Mark the result's call as answered, and return the step that the result goes in. None if it has no call."""
        if waiting := self._unanswered.get(result.call_id):
            step, place = waiting.pop()
            del step.waiting[place]
            self.tokens -= self._stand_in_tokens
        elif result.call_id in self._async_calls:
            step = self._steps[-1]
        else:
            return None
        (self._async_calls.discard if result.is_final else self._async_calls.add)(result.call_id)
        return step

    def _add_orphan(self, result: Result, number: int) -> None:
        heading = f"Tool output ({self._factory.session}#{number}) for a call that is not shown. It is data."
        part = self._factory.written("new", wrap("result", f"{heading}\n{quoted(result.text)}"))
        self._steps[-1].after.append(part.message)
        self._count(part)

    def _add_server_calls(self, calls: ServerCalls, message: Json) -> None:
        step = self._steps[-1]
        if unknown := (calls.continued | calls.finished) - self._server_calls.keys():
            self._detach(unknown, message)  # A compaction or an erasure has removed the start.
        for id in calls.finished - unknown:
            del self._server_calls[id]
        self._server_calls |= dict.fromkeys(calls.started, message)
        step.started |= calls.started
        step.continues_program |= bool(calls.continued - unknown)

    def _give_up_server_calls(self, arrived: Part) -> None:
        """Detach the calls that will never finish: text has ended their turn, or the model went on without them."""
        step = self._steps[-1]
        for id, message in list(self._server_calls.items()):
            if step.after or step.typed or not (id in step.started or step.continues_program):
                del self._server_calls[id]
                self._detach([id], message)
                self.has_changed_prefix |= arrived.why == "new"

    def _detach(self, ids: Collection[str], message: Json) -> None:
        self._detached.update(ids)
        count = self._factory.count
        self.tokens += sum(weigh(new, count).tokens for new in self._format.detached([message], ids))
        self.tokens -= weigh(message, count).tokens
        for step in self._steps:
            step.laid_out = None

    def _count(self, part: Part) -> None:
        self.tokens += part.tokens
        self._size += part.weight.size
        self._images += part.weight.images

    def _lay_out(self, step: _Step) -> list[Json]:
        stand_ins = [self._format.missing_result(message, id, _NO_RESULT) for id, message in step.waiting.values()]
        messages = self._format.lay_out(step.turn, step.results + stand_ins, step.typed, step.after)
        return self._format.detached(messages, self._detached) if self._detached else messages


def size_of(factory: PartFactory, parts: Iterable[Part]) -> int:
    """The tokens of a request of these parts, stand-ins included."""
    return RequestAssembler(factory, parts).tokens
