"""The public face of one conversation: its log, and the context that is computed from it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING

from everlog import formats, tools
from everlog.conversation import Conversation
from everlog.core.errors import EverlogError, warn
from everlog.core.records import Event, Json
from everlog.core.refs import MessageRef, parse_ref
from everlog.core.times import utc
from everlog.formats.plain import copied

if TYPE_CHECKING:
    from everlog.context.window import Status

OnPressure = Callable[[float, "Status"], object]
"""Called with the level that was reached, 0.75 or 0.9, and the session's status."""

_RESULT_SHARE, _LEAST_RESULT, _MOST_RESULT = 0.2, 150, 4_000
"""A tool's answer takes a share of the window, so that the next compaction leaves it whole."""


class Session:
    """Get one from `Memory.session`. Safe to share between threads."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self.id = conversation.log.session

    def add(self, message: object, at: datetime | str | None = None, speaker: str | None = None) -> str:
        """Store a message, a dict or an SDK object, and return its ref. It is durable when this returns."""
        if not isinstance(speaker, str | None):
            raise EverlogError(f"`speaker` is a {type(speaker).__name__}. Pass the speaker's name as text.")
        return self._conversation.append([message], None if at is None else utc(at), speaker)[0]

    def extend(self, messages: Iterable[object]) -> list[str]:
        """Store all of `messages` or none, and return their refs."""
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise EverlogError("`extend` takes a list of messages. For a single one, use `add`.")
        return self._conversation.append(list(messages))

    def context(self) -> list[Json]:
        """The messages for the next model call: valid, within the window, and yours to change."""
        return formats.messages_of(self.request())

    def request(self) -> Json:
        """The context as keyword arguments for the SDK, with Anthropic's system prompt and cache control."""
        with self._conversation.fitter() as fitter:
            return copied(fitter.fitted().request.arguments())

    def messages(self) -> list[Json]:
        """All that was added, unchanged, less what a rewind abandoned."""
        with self._conversation.held() as log:
            return [event.body["message"] for event in log.messages_back()][::-1]

    def tools(self) -> list[Json]:
        """The memory tools' definitions, in this session's format."""
        format = formats.named(self._conversation.settings.format)
        return copied([format.tool(tool.name, tool.description, tool.schema) for tool in tools.TOOLS])

    def call(self, name: str, arguments: Mapping[str, object] | str | None = None) -> str:
        """Run a memory tool. A mistake in the call comes back as text, so that the model can correct it."""
        settings = self._conversation.settings
        share = int((settings.window - settings.reserve) * _RESULT_SHARE)
        budget = min(max(share, _LEAST_RESULT), _MOST_RESULT)
        caller = tools.Caller(self._conversation.space, self._conversation.reader, budget)
        try:
            return tools.call(caller, name, arguments)
        except EverlogError as error:
            return f"Error: {error}"

    def status(self) -> "Status":
        """How full the window is, by part, and what the model has spent. It changes nothing."""
        with self._conversation.fitter() as fitter:
            return fitter.status()

    def flush_request(self) -> Json:
        """`request()` with a last, unlogged turn that asks your own agent what the journal should keep."""
        with self._conversation.fitter() as fitter:
            return copied(fitter.flush_request())

    def flush(self, reply: str) -> str | None:
        """Write the reply to `flush_request()` to the journal, and return its ref. NO_REPLY writes nothing."""
        from everlog.condense.flush import save_reply

        with self._conversation.held() as log:
            return save_reply(self._conversation.space.notebook, log, reply)

    def compact(self) -> None:
        """Compact now: at the end of a big task, or after the provider's overflow error."""
        with self._conversation.fitter() as fitter:
            fitter.fitted(compact=True)

    def report_usage(self, usage: object) -> None:
        """Correct the token count by the `usage` of the last response, or by a number of input tokens."""
        from everlog.context.usage import Usage, prompt_tokens

        if (reported := prompt_tokens(usage)) is None:
            return
        with self._conversation.fitter() as fitter:
            settings, found = self._conversation.settings, Usage(fitter.last_request_tokens(), reported)
            if found.overhead > max(settings.window // 2, settings.reserve):  # It would leave no room to recover in.
                warn(f"{reported:,} tokens cannot be the size of a request of {found.counted:,}, and is ignored.")
            else:
                self._conversation.log.append([Event("usage", asdict(found), privacy=settings.privacy)])

    def rewind(self, ref: str) -> None:
        """Abandon all that followed a message, as when a turn is edited. `#0` is the start. Nothing is deleted."""
        target = parse_ref(ref, session=self.id)
        if not isinstance(target, MessageRef) or target.session != self.id or target.last:
            raise EverlogError(f"{ref} is not a message of session {self.id}. Pass a ref that `add` returned.")
        with self._conversation.held() as log:
            log.rewind(target.first)


def conversation_of(session: Session) -> Conversation:
    """For everlog's own modules. It is not public, and so is no method."""
    return session._conversation
