"""One conversation: its log, and the context that is computed from it."""

import marshal
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from everlog import formats, tools
from everlog.errors import ConflictError, EverlogError, warn
from everlog.log import SessionLog, message_event, settings_event
from everlog.privacy import Reader, check_level
from everlog.records import Event, Head, Json, Privacy, SessionSettings, utc
from everlog.refs import MessageRef, check_name, parse_ref
from everlog.space import Space

if TYPE_CHECKING:
    from everlog.context.fitter import Fitter
    from everlog.context.status import Status

OnPressure = Callable[[float, "Status"], object]
"""Called with the level that was reached, 0.75 or 0.9, and the session's status."""

_Plain = TypeVar("_Plain")
_RESULT_SHARE, _LEAST_RESULT, _MOST_RESULT = 0.2, 150, 4_000
"""A tool's answer takes a share of the window, so that the next compaction leaves it whole."""


class Session:
    """Get one from `Memory.session`. Safe to share between threads."""

    def __init__(self, space: Space, id: str, audience: Privacy) -> None:
        self._space = space
        self._log = SessionLog(space.store, id)
        self._defaults = SessionSettings(audience=audience)
        self._lock = threading.RLock()
        self._loaded: Fitter | None = None
        self.id = id

    def add(self, message: object, at: datetime | str | None = None, speaker: str | None = None) -> str:
        """Store a message, a dict or an SDK object, and return its ref. It is durable when this returns."""
        if not isinstance(speaker, str | None):
            raise EverlogError(f"`speaker` is a {type(speaker).__name__}. Pass the speaker's name as text.")
        return self._append([message], None if at is None else utc(at), speaker)[0]

    def extend(self, messages: Iterable[object]) -> list[str]:
        """Store all of `messages` or none, and return their refs."""
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise EverlogError("`extend` takes a list of messages. For a single one, use `add`.")
        return self._append(list(messages), None, None)

    def context(self) -> list[Json]:
        """The messages for the next model call: valid, within the window, and yours to change."""
        return formats.messages_of(self.request())

    def request(self) -> Json:
        """The context as keyword arguments for the SDK, with Anthropic's system prompt and cache control."""
        with self._lock:
            return _copy(self._fitter.fitted().layout.request())

    def messages(self) -> list[Json]:
        """All that was added, unchanged, less what a rewind abandoned."""
        return [event.body["message"] for event in self._log.messages_back()][::-1]

    def tools(self) -> list[Json]:
        """The memory tools' definitions, in this session's format."""
        format = formats.named(self._settings().format)
        return _copy([format.tool(tool.name, tool.description, tool.schema) for tool in tools.TOOLS])

    def call(self, name: str, arguments: Mapping[str, object] | str | None = None) -> str:
        """Run a memory tool. A mistake in the call comes back as text, so that the model can correct it."""
        settings = self._settings()
        share = int((settings.window - settings.reserve) * _RESULT_SHARE)
        caller = tools.Caller(self._space, self._reader(), min(max(share, _LEAST_RESULT), _MOST_RESULT))
        try:
            return tools.call(caller, name, arguments)
        except EverlogError as error:
            return f"Error: {error}"

    def status(self) -> "Status":
        """How full the window is, by part, and what the model has spent. It changes nothing."""
        with self._lock:
            return self._fitter.status()

    def flush_request(self) -> Json:
        """`request()` with a last, unlogged turn that asks your own agent what the journal should keep."""
        with self._lock:
            return _copy(self._fitter.flush_request())

    def flush(self, reply: str) -> str | None:
        """Write the reply to `flush_request()` to the journal, and return its ref. NO_REPLY writes nothing."""
        from everlog.condense.flush import save_reply

        return save_reply(self._space.notebook, self._log, reply)

    def compact(self) -> None:
        """Compact now: at the end of a big task, or after the provider's overflow error."""
        with self._lock:
            self._fitter.fitted(compact=True)

    def report_usage(self, usage: object) -> None:
        """Correct the token count by the `usage` of the last response, or by a number of input tokens."""
        from everlog.context.usage import Usage, prompt_tokens

        if (reported := prompt_tokens(usage)) is None:
            return
        with self._lock:
            settings, found = self._settings(), Usage(self._fitter.last_request_tokens(), reported)
            if found.overhead > max(settings.window // 2, settings.reserve):  # It would leave no room to recover in.
                warn(f"{reported:,} tokens cannot be the size of a request of {found.counted:,}, and is ignored.")
            else:
                self._log.append([Event("usage", asdict(found), privacy=settings.privacy)])

    def rewind(self, ref: str) -> None:
        """Abandon all that followed a message, as when a turn is edited. `#0` is the start. Nothing is deleted."""
        target = parse_ref(ref, session=self.id)
        if not isinstance(target, MessageRef) or target.session != self.id or target.last:
            raise EverlogError(f"{ref} is not a message of session {self.id}. Pass a ref that `add` returned.")
        with self._lock:
            self._log.rewind(target.first)

    @property
    def _fitter(self) -> "Fitter":
        if self._loaded is None:
            from everlog.context.fitter import Fitter

            self._loaded = Fitter(self._space, self._log)
        return self._loaded

    def _context_with_moves(self) -> list[tuple[Json, bool]]:
        """For adapters: each message of the context, and whether it dates from before the last compaction."""
        with self._lock:
            window = self._fitter.fitted()
            moved = set() if self._settings().keep_thinking else {id(p.message) for p in window.parts if p.why != "new"}
            return [(_copy(message), id(message) in moved) for message in formats.messages_of(window.layout.request())]

    def _settings(self) -> SessionSettings:
        return self._log.settings() or self._defaults

    def _reader(self) -> Reader:
        return Reader.of(self.id, self._settings())

    def _append(self, messages: list[object], at: datetime | None, speaker: str | None) -> list[str]:
        stored = self._log.settings()
        settings = stored or self._defaults
        checked = [formats.checked(message, formats.named(settings.format)) for message in messages]
        events = [message_event(message, privacy=settings.privacy, at=at, speaker=speaker) for message in checked]
        if not events:
            return []
        try:
            with self._lock:
                opening = [] if stored else [settings_event(settings)]
                placed = self._log.append(opening + events, expected=None if stored else Head())
        except ConflictError:  # Another writer created the session first, perhaps in another format.
            return self._append(messages, at, speaker)
        return [self._log.ref(event.head.messages) for event in placed if event.kind == "message"]

    def _configure(self, on_pressure: OnPressure | None, **given: Any) -> None:
        given = {key: value for key, value in given.items() if value is not None}
        while True:
            head = self._log.head()
            stored = self._log.settings(head)
            wanted = replace(stored or self._defaults, **given)
            _check_settings(wanted, stored, self._defaults.audience, has_messages=head.messages > 0)
            if not given or wanted == stored:
                break
            try:
                self._log.append([settings_event(wanted)], expected=head)
            except ConflictError:
                continue
        if on_pressure:
            with self._lock:
                self._fitter.on_pressure = on_pressure


def _check_settings(
    wanted: SessionSettings, stored: SessionSettings | None, widest: Privacy, *, has_messages: bool
) -> None:
    if check_level(wanted.audience, "audience") not in Reader(widest).levels:
        raise EverlogError(
            f"A {wanted.audience} session would see more than this {widest} Memory may. "
            f'Open the store with audience="{wanted.audience}".'
        )
    if wanted == stored:
        return
    formats.named(wanted.format)
    if type(wanted.window) is not int or type(wanted.reserve) is not int or not 0 <= wanted.reserve < wanted.window:
        raise EverlogError(
            f"A window of {wanted.window!r} with a reserve of {wanted.reserve!r} leaves no room. "
            "Pass whole numbers of tokens, with `window` greater than `reserve`."
        )
    for what in ("project", "agent"):
        if getattr(wanted, what) is not None:
            check_name(getattr(wanted, what), what)
    if stored and wanted.audience != stored.audience:
        raise EverlogError(
            f"The session's audience is {stored.audience}, and is fixed. Open a new session for another."
        )
    if stored and has_messages and wanted.format != stored.format:
        raise EverlogError(
            f"The session holds {stored.format} messages, so its format cannot become {wanted.format}. "
            "Leave `format` out, or open a new session."
        )


def _copy(value: _Plain) -> _Plain:
    """A deep copy of plain data, some twenty times as fast as `copy.deepcopy`."""
    copied: _Plain = marshal.loads(marshal.dumps(value, 2))  # type: ignore[arg-type]
    return copied
