"""One conversation: its log, and the context that is computed from it."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from everlog import formats, tools
from everlog.context import ending
from everlog.core.errors import ConflictError, EverlogError, NotFoundError, check_flag, warn
from everlog.core.records import Head, Json, Privacy, SessionSettings, StoredMessage
from everlog.core.refs import MessageRef, check_name, parse_ref
from everlog.core.times import utc
from everlog.core.tracing import span
from everlog.core.visibility import Reader, check_level
from everlog.formats.plain import copied
from everlog.log.events import Detail, Event, Message, SettingsChanged, UsageReported
from everlog.log.labels import Labels
from everlog.log.session_log import SessionLog
from everlog.log.speakers import new_message
from everlog.space import Space
from everlog.tools import Caller

if TYPE_CHECKING:
    from everlog.browse.listing import SessionSummary
    from everlog.context.builder import ContextBuilder
    from everlog.context.pressure import PressureAlerts
    from everlog.context.window import Status, Window

OnPressure = Callable[[float, "Status"], object]
"""Called with the level that was reached, 0.75 or 0.9, and the session's status."""

_MAX_WINDOW = 10**12
_RESULT_SHARE, _LEAST_RESULT, _MOST_RESULT = 0.2, 150, 4_000
"""A tool's answer takes this share of the window, within these token limits, so a compaction need not cut it."""


class Session:
    """Get one from `Memory.session`. Safe to share between threads.

    The members with an underscore are no part of the public interface. `Memory` and the adapters use them.
    """

    def __init__(self, space: Space, id: str, audience: Privacy) -> None:
        """`audience` is the widest that the session may have."""
        self._space = space
        self._log = SessionLog(space.store, id)
        self.id = self._log.session
        self._defaults = SessionSettings(audience=audience)
        self._last_stored: SessionSettings | None = None
        """These go on applying if the log is deleted, so that a shared session does not become a private one."""
        self._alerts: PressureAlerts | None = None
        self._labels = Labels(self._log)
        self._lock = threading.RLock()

    def add(
        self, message: object, at: datetime | str | None = None, speaker: str | None = None, *, id: str | None = None
    ) -> str:
        """Store a message or a whole response, as a dict or an SDK object. It is durable when this returns.

        Return its ref, which for a response of several items is the last one's. A second call with the same `id`
        stores nothing, and returns the same ref.
        """
        return self._append([(message, at)], speaker=speaker, id=id)[-1]

    def extend(
        self,
        messages: Iterable[object],
        *,
        at: datetime | str | Sequence[datetime | str | None] | None = None,
        speaker: str | None = None,
        id: str | None = None,
    ) -> list[str]:
        """Store all of `messages` or none, and return their refs. `at` is one time for all, or a list of one each."""
        if formats.is_response(messages):
            messages = [messages]
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise EverlogError("`extend` takes a list of messages. For a single one, use `add`.")
        messages = list(messages)
        times = at if isinstance(at, Sequence) and not isinstance(at, str) else [at] * len(messages)
        if len(times) != len(messages):
            raise EverlogError(f"`at` has {len(times)} times for {len(messages)} messages. Give one for each.")
        return self._append(list(zip(messages, times, strict=True)), speaker=speaker, id=id)

    def set_system(self, text: str) -> None:
        """Make `text` the only system prompt. If it is that already, nothing is stored."""
        if not isinstance(text, str) or not text.strip():
            raise EverlogError("The system prompt is empty or is not text. Pass it as a string.")
        with self._locked():
            window, _ = self._builder.window()
            if [part.view.text for part in window.parts if part.is_system_prompt] != [text]:
                self._append([({"role": "system", "content": text}, None)], replaces_prompt=True)

    def context(self) -> list[Json]:
        """The messages for the next model call: valid, within the window, and yours to change."""
        return formats.messages_of(self.request())

    def request(self) -> Json:
        """The context as keyword arguments for the SDK, with Anthropic's system prompt and cache control."""
        with self._locked():
            return copied(self._build().request.arguments())

    def messages(self) -> list[Json]:
        """All that was added, unchanged, less what a rewind abandoned."""
        with self._locked():
            return [event.message for event in self._log.messages_back()][::-1]

    def transcript(self, *, limit: int = 50, before: str | None = None) -> list[StoredMessage]:
        """The last `limit` of `messages()`, oldest first. For the page before, pass the first one's ref as `before`."""
        if type(limit) is not int or limit < 1:
            raise EverlogError(f"`limit` is {limit!r:.60}. Ask for 1 message or more.")
        with self._locked():
            end = None if before is None else self._log.message(self._number(before))
            if before is not None and end is None:
                raise NotFoundError(f"There is no message {before}. Pass the ref of a page's first message.")
            earlier = self._log.messages_back(replace(end.head, seq=end.head.seq - 1) if end else None)
            return [self._stored(event) for _, event in zip(range(limit), earlier, strict=False)][::-1]

    def summary(self) -> "SessionSummary":
        """This session as `Memory.sessions` lists it, with its title and metadata."""
        from everlog.browse.catalog import Catalog
        from everlog.browse.listing import VisibleSessions

        with Catalog(self._space) as catalog:
            return VisibleSessions(catalog, self._reader).summary(self.id)

    def tools(self) -> list[Json]:
        """The definitions of this session's memory tools, in its format."""
        settings = self._settings
        format = formats.named(settings.format)
        return copied([format.tool(tool.name, tool.description, tool.schema) for tool in tools.chosen(settings.tools)])

    def call(self, name: str, arguments: Mapping[str, object] | str | None = None) -> str:
        """Run a memory tool. A mistake in the call comes back as text, so that the model can correct it."""
        self._stored_settings()  # A session that this memory may not open is the program's mistake, and raises.
        try:
            return tools.call(self._caller(name), name, arguments)
        except EverlogError as error:
            return tools.refusal(error)

    def status(self) -> "Status":
        """How full the window is, by part, and what the model has spent. It changes nothing."""
        from everlog.context.window import status_of

        with self._locked():
            status = status_of(*self._builder.window(), tuple(sorted(self._space.store.problems)))
        return replace(status, spend=condenser.spend()) if (condenser := self._space.condenser) else status

    def flush_request(self) -> Json:
        """`request()` with a last, unlogged turn that asks your own agent what the journal should keep."""
        from everlog.condense.client import prompt

        with self._locked():
            return copied(self._builder.with_question(prompt(self._space.store, "flush_turn")))

    def flush(self, reply: str) -> str | None:
        """Write the reply to `flush_request()` to the journal, and return its ref. NO_REPLY writes nothing."""
        from everlog.condense.flush import save_reply

        with self._locked():
            return save_reply(self._space.notebook, self._log, reply)

    def compact(self) -> None:
        """Compact now: at the end of a big task, or after the provider's overflow error."""
        with self._locked():
            self._build(compact=True)

    def report_usage(self, usage: object) -> None:
        """Correct the token count by the `usage` of the last response, or by a number of input tokens."""
        from everlog.context.usage import UsageCorrection

        if (reported := formats.prompt_tokens(usage)) is None:
            return
        with self._locked():
            settings, found = self._settings, UsageCorrection(self._builder.last_request_tokens(), reported)
            if found.overhead > max(settings.window // 2, settings.reserve):  # It would leave no room to recover in.
                warn(f"{reported:,} tokens cannot be the size of a request of {found.counted:,}, and is ignored.")
            else:
                self._log.append([UsageReported(counted=found.counted, reported=reported, privacy=settings.privacy)])

    def rewind(self, ref: str) -> None:
        """Abandon all that followed a message, as when a turn is edited. `#0` is the start. Nothing is deleted."""
        number = self._number(ref)
        with self._locked():
            self._log.rewind(number)

    def _number(self, ref: str) -> int:
        target = parse_ref(ref, session=self.id)
        if not isinstance(target, MessageRef) or target.session != self.id or target.last:
            raise EverlogError(f"{ref} is not a message of session {self.id}. Pass a ref that `add` returned.")
        return target.first

    def _stored(self, event: Message) -> StoredMessage:
        return StoredMessage(
            ref=self._log.ref(event.number),
            at=event.at,
            role=event.view.role,
            text=event.view.text,
            speaker=event.speaker,
            id=event.source,
            message=event.message,
        )

    def _caller(self, tool: str) -> Caller:
        """This session's agent, as the caller of a tool that it must have been given."""
        settings = self._settings
        tools.named(tool, tools.chosen(settings.tools))
        share = int((settings.window - settings.reserve) * _RESULT_SHARE)
        budget = min(max(share, _LEAST_RESULT), _MOST_RESULT, settings.result_tokens or _MOST_RESULT)
        return Caller(self._space, self._reader, budget, status=self.status)

    @property
    def _settings(self) -> SessionSettings:
        return self._stored_settings() or self._last_stored or self._defaults

    @property
    def _reader(self) -> Reader:
        return Reader.of(self.id, self._settings)

    @cached_property
    def _builder(self) -> "ContextBuilder":
        from everlog.context.builder import ContextBuilder  # Imported late: a program that only adds needs none.

        return ContextBuilder(self._space, self._log)

    def _build(self, *, compact: bool = False) -> "Window":
        """Build the next request, and start the work that is scheduled by requests since there is no daemon."""
        from everlog.context.window import budget_of

        is_fresh_start = self._builder.will_list_notes(compact=compact)
        with span("context", {"everlog.session": self.id}) as traced:
            window = self._builder.build(compact=compact, alerts=self._alerts)
            traced["everlog.tokens"] = window.request.tokens
        if is_fresh_start:
            if self._space.condenser:
                self._space.condenser.catch_up(but=self.id)
            ending.catch_up(self._space, but=self.id)
            self._space.consolidate_if_due()
        if window.parts and (condenser := self._space.condenser):
            settings, done = self._settings, window.condensed
            condenser.wake(
                self.id,
                settings,
                done,
                window=budget_of(window, settings),
                unobserved=window.tokens_after(done.observed),
                dropped=window.ledger.through,
            )
        return window

    def _context_with_events(self) -> list[tuple[Json, Message | None, bool]]:
        """Each message of the context, the event that it shows, and whether a compaction changed what is before it."""
        with self._locked():
            window, strips_thinking = self._build(), not self._settings.keep_thinking
            sources = {
                id(part.message): (part.source.event if part.source else None, strips_thinking and part.why != "new")
                for part in window.parts
            }
            messages = formats.messages_of(window.request.arguments())
            return [(copied(message), *sources.get(id(message), (None, False))) for message in messages]

    def _configure(self, details: Mapping[str, str] | None = None, **given: Any) -> None:
        """Store the settings and details that differ. None leaves a setting as it is."""
        given = {key: value for key, value in given.items() if value is not None}
        while True:
            head = self._log.head()
            stored = self._log.settings(head)
            if not stored and "audience" in given:
                self._last_stored = None
            elif not stored and self._defaults.audience != "shared":
                self._last_stored = self._log.torn_settings() or self._last_stored
            wanted = replace(stored or self._last_stored or self._defaults, **given)
            if stored and stored.guessed:
                _check_audience(stored, self._defaults.audience)
                wanted = replace(wanted, guessed="audience" not in given)
            _check_settings(wanted, stored, self._defaults.audience, has_messages=head.messages > 0)
            events = self._new_details(details, wanted.privacy) if details else []
            if wanted != stored and (given or (events and not stored)):
                events.insert(0, SettingsChanged.to(wanted))
            with suppress(ConflictError):
                if events:
                    self._log.append(events, expected=head)
                if stored or events:
                    self._last_stored = wanted
                return

    def _new_details(self, details: Mapping[str, str], privacy: Privacy) -> list[Event]:
        with self._lock:
            self._labels.refresh()
            changed = (name for name in details if details[name] != self._labels.details.get(name, ""))
            return [Detail(name=name, value=details[name], privacy=privacy) for name in changed]

    def _append(
        self,
        messages: Sequence[tuple[object, datetime | str | None]],
        *,
        speaker: str | None = None,
        id: str | None = None,
        replaces_prompt: bool = False,
    ) -> list[str]:
        """Each message comes with its time."""
        if id == "":
            raise EverlogError("The message's id is empty. Pass a unique text, or leave `id` out.")
        while True:  # Another writer may store this id first, or create the session, perhaps in another format.
            stored = self._stored_settings()
            settings = stored or self._last_stored or self._defaults
            if stored and stored.guessed and next(self._log.messages_back(), None) is None:
                raise EverlogError(
                    f"Session {self.id} has nothing but damaged settings, so a message's privacy cannot be told. "
                    "Open it with its `audience` and its other settings."
                )
            events = [
                new_message(
                    each, privacy=settings.privacy, at=None if at is None else utc(at), speaker=speaker, source=id
                )
                for given, at in messages
                for each in formats.messages_in(given, formats.named(settings.format))
            ]
            if not events:
                return []
            if replaces_prompt:
                events = [replace(event, replaces_prompt=True) for event in events]
            opening = [] if stored else [SettingsChanged.to(settings)]
            with self._lock, suppress(ConflictError):
                expected = self._labels.refresh() if id else None
                if id and id in self._labels.numbers and stored:
                    return list(map(self._log.ref, self._labels.numbers[id]))
                heads = self._log.append([*opening, *events], expected=expected if stored else Head())
                ending.added_to(self._space, self.id)
                self._space.has_heard_user |= any(event.origin == "user" for event in events)
                if self._space.condenser:
                    self._space.condenser.added_to(self.id)
                return [self._log.ref(head.messages) for head in heads[len(opening) :]]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """One thread at a time. A session that is new, or whose settings changed, is checked after the block.

        Another `Memory` may create it meanwhile, with an audience that is too wide for this one.
        """
        with self._lock:
            is_stored = (self._last_stored or self._stored_settings()) is not None
            yield
            if not is_stored or self._log.cached_settings is not self._last_stored:
                self._stored_settings()

    def _stored_settings(self) -> SessionSettings | None:
        if (settings := self._log.settings()) and settings is not self._last_stored:
            _check_audience(settings, self._defaults.audience)
            self._last_stored = settings
        return settings


def tool_names(given: Sequence[str]) -> list[str]:
    """The `tools` setting as it is stored."""
    names = [tool.name for tool in tools.TOOLS]
    if isinstance(given, str) or not isinstance(given, Collection) or not all(name in names for name in given):
        raise EverlogError(f"`tools` is {given!r:.200}. Pass a list of any of: {', '.join(names)}.")
    return [name for name in names if name in given]


def _check_audience(settings: SessionSettings, widest: Privacy) -> None:
    """A session whose audience is only guessed may have been private."""
    check_level(settings.audience, "audience")
    audience = settings.privacy if settings.guessed else settings.audience
    if audience not in Reader(widest).levels:
        raise EverlogError(
            f"A {audience} session would see more than this {widest} Memory may. "
            f'Open the store with audience="{audience}".'
        )


def _check_settings(
    wanted: SessionSettings, stored: SessionSettings | None, widest: Privacy, *, has_messages: bool
) -> None:
    _check_audience(wanted, widest)
    if wanted == stored:
        return
    formats.named(wanted.format)
    if (
        type(wanted.window) is not int
        or type(wanted.reserve) is not int
        or not 0 <= wanted.reserve < wanted.window <= _MAX_WINDOW
    ):
        raise EverlogError(
            "This `window` and `reserve` leave no room, or are no sizes. Pass whole numbers of tokens, "
            f"with `window` greater than `reserve` and at most {_MAX_WINDOW:,}."
        )
    if type(wanted.result_tokens) is not int or not (
        wanted.result_tokens >= _LEAST_RESULT or wanted.result_tokens == 0
    ):
        raise EverlogError(
            f"`result_tokens` is {wanted.result_tokens!r:.60}. Pass {_LEAST_RESULT} or more, or 0 for no limit."
        )
    for what in ("recall", "keep_thinking", "warn_when_full"):
        check_flag(getattr(wanted, what), what)
    for what in ("project", "agent"):
        if getattr(wanted, what) is not None:
            check_name(getattr(wanted, what), what)
    is_audience_known = stored is not None and not (stored.guessed and stored.audience == "shared")
    if stored and is_audience_known and wanted.audience != stored.audience:
        raise EverlogError(
            f"The session's audience is {stored.audience}, and is fixed. Open a new session for another."
        )
    if stored and has_messages and wanted.format != stored.format:
        raise EverlogError(
            f"The session holds {stored.format} messages, so its format cannot become {wanted.format}. "
            "Leave `format` out, or open a new session."
        )
