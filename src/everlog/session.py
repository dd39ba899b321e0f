"""One conversation: its log, and the context that is computed from it."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from everlog import formats, tools
from everlog.core.errors import ConflictError, EverlogError, check_flag, warn
from everlog.core.escaping import escape_for_model
from everlog.core.records import Head, Json, Privacy, SessionSettings
from everlog.core.refs import MessageRef, check_name, parse_ref
from everlog.core.times import utc
from everlog.core.visibility import Reader, check_level
from everlog.formats.plain import copied
from everlog.log.events import (
    Message,
    SettingsChanged,
    UsageReported,
)
from everlog.log.session_log import SessionLog
from everlog.log.speakers import new_message
from everlog.space import Space

if TYPE_CHECKING:
    from everlog.context.builder import ContextBuilder, PressureAlerts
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
        self._lock = threading.RLock()

    def add(self, message: object, at: datetime | str | None = None, speaker: str | None = None) -> str:
        """Store a message or a whole response, as a dict or an SDK object. It is durable when this returns.

        Return its ref, which for a response of several items is the last one's.
        """
        return self._append([message], None if at is None else utc(at), speaker)[-1]

    def extend(self, messages: Iterable[object]) -> list[str]:
        """Store all of `messages` or none, and return their refs."""
        if formats.is_response(messages):
            return self._append([messages])
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise EverlogError("`extend` takes a list of messages. For a single one, use `add`.")
        return self._append(list(messages))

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

    def tools(self) -> list[Json]:
        """The memory tools' definitions, in this session's format."""
        format = formats.named(self._settings.format)
        return copied([format.tool(tool.name, tool.description, tool.schema) for tool in tools.TOOLS])

    def call(self, name: str, arguments: Mapping[str, object] | str | None = None) -> str:
        """Run a memory tool. A mistake in the call comes back as text, so that the model can correct it."""
        settings = self._settings
        share = int((settings.window - settings.reserve) * _RESULT_SHARE)
        budget = min(max(share, _LEAST_RESULT), _MOST_RESULT)
        caller = tools.Caller(self._space, self._reader, budget)
        try:
            return tools.call(caller, name, arguments)
        except EverlogError as error:
            return escape_for_model(f"Error: {error}")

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
        from everlog.context.usage import Usage

        if (reported := formats.prompt_tokens(usage)) is None:
            return
        with self._locked():
            settings, found = self._settings, Usage(self._builder.last_request_tokens(), reported)
            if found.overhead > max(settings.window // 2, settings.reserve):  # It would leave no room to recover in.
                warn(f"{reported:,} tokens cannot be the size of a request of {found.counted:,}, and is ignored.")
            else:
                self._log.append([UsageReported(counted=found.counted, reported=reported, privacy=settings.privacy)])

    def rewind(self, ref: str) -> None:
        """Abandon all that followed a message, as when a turn is edited. `#0` is the start. Nothing is deleted."""
        target = parse_ref(ref, session=self.id)
        if not isinstance(target, MessageRef) or target.session != self.id or target.last:
            raise EverlogError(f"{ref} is not a message of session {self.id}. Pass a ref that `add` returned.")
        with self._locked():
            self._log.rewind(target.first)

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

        if self._builder.will_list_notes(compact=compact):
            self._space.consolidate_if_due()
        window = self._builder.build(compact=compact, alerts=self._alerts)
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

    def _traced_context(self) -> list[tuple[Json, Message | None, bool]]:
        """Each message of the context, the event that it shows, and whether a compaction changed what is before it."""
        with self._locked():
            window, strips = self._build(), not self._settings.keep_thinking
            traces = {
                id(part.message): (part.source.event if part.source else None, strips and part.why != "new")
                for part in window.parts
            }
            messages = formats.messages_of(window.request.arguments())
            return [(copied(message), *traces.get(id(message), (None, False))) for message in messages]

    def _configure(self, **given: Any) -> None:
        """Store the settings that differ. None leaves one as it is."""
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
            if not given or wanted == stored:
                return
            with suppress(ConflictError):
                self._log.append([SettingsChanged.to(wanted)], expected=head)

    def _append(self, messages: list[object], at: datetime | None = None, speaker: str | None = None) -> list[str]:
        stored = self._stored_settings()
        settings = stored or self._last_stored or self._defaults
        if stored and stored.guessed and next(self._log.messages_back(), None) is None:
            raise EverlogError(
                f"Session {self.id} has nothing but damaged settings, so a message's privacy cannot be told. "
                "Open it with its `audience` and its other settings."
            )
        checked = [each for given in messages for each in formats.messages_in(given, formats.named(settings.format))]
        events = [new_message(message, privacy=settings.privacy, at=at, speaker=speaker) for message in checked]
        if not events:
            return []
        opening = [] if stored else [SettingsChanged.to(settings)]
        try:
            with self._lock:
                heads = self._log.append([*opening, *events], expected=None if stored else Head())
        except ConflictError:  # Another writer created the session first, perhaps in another format.
            return self._append(messages, at, speaker)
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
    for what in ("recall", "keep_thinking"):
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
