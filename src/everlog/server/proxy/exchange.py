"""One request of a client, from its history to the logged reply. It may take several calls of the model."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import Any

from starlette.exceptions import HTTPException

from everlog import formats, tools
from everlog.core.errors import EverlogError, warn
from everlog.core.records import Json
from everlog.formats.content import blocks, mapping, string
from everlog.formats.weight import weigh
from everlog.models import tokens
from everlog.server.proxy import limits
from everlog.server.proxy.apis import Api
from everlog.server.proxy.conversation import OFFERED_TOOLS, RELAYED, UNSEEN, ClientHistory
from everlog.server.proxy.limits import Limits
from everlog.server.proxy.sessions import SessionHint, Sessions

MOST_LOOKUPS = 5
"""How many times in a row the model may answer with nothing but calls to memory."""

_REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_CODING_REPLY_SHARE = 0.25
"""A coding client asks for the longest reply that its model can give, so at most this much of the window is held."""
_LEAST_HISTORY = 500
"""Tokens. No overflow makes the proxy compact to less room than this."""
_REFUSALS = (200, 400, 404, 413, 422, 500)
"""The statuses with which servers refuse what a request holds. With 200 the error is in the body or the stream."""
_warn_once = lru_cache(64)(warn)
_count = lru_cache(64)(tokens.count)
"""For prompts and tool definitions, which come again with each request."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    window: int
    has_tools: bool


class Exchange:
    """Its methods block, so they run on a worker thread."""

    def __init__(self, api: Api, data: bytes, options: Options) -> None:
        self._api, self._data, self._options = api, data, options
        self._body, messages = _parsed(api, data)
        self._is_held, follows = api.held(self._body)
        self._prompt = list(takewhile(lambda message: formats.read(message).is_system_prompt, messages[:-1]))
        self._history = ClientHistory(format=api.FORMAT, messages=messages[len(self._prompt) :], follows=follows)
        self._limits = Limits(model=string(self._body.get("model")))
        self._lookups = 0
        self._has_compacted = False

    def open(self, sessions: Sessions, headers: Mapping[str, str], claims: ExitStack) -> str:
        """Log what is new, and return the session's id. No other request gets the session until `claims` closes."""
        hint, history = SessionHint.of(headers, self._body), self._history
        self._conversation = claims.enter_context(sessions.claimed(hint, history))
        self._session, self._hint, self._memory = self._conversation.session, hint, sessions.memory
        if self._conversation.limits.model == self._limits.model:
            self._limits = self._conversation.limits
        self._choose_tools()
        settings = {} if self._is_held else self._settings()
        settings["parent"] = hint.parent if self._session.id == hint.session else hint.session
        if history.messages and formats.read(history.messages[-1]).role == "assistant" and not self._is_held:
            # The model is to go on from these words, so notes and recall have to be logged before them.
            opening = replace(history, messages=history.messages[:-1])
            if opening.messages and len((match := self._conversation.match(opening)).sent) > match.known:
                self._conversation.record(opening, hint.prompter, **settings)
                self._session.request()
        self._conversation.record(history, hint.prompter, **settings)
        return self._session.id

    def request(self) -> bytes:
        """The body for the next call of the model."""
        api = self._api
        api.begin()
        if not self._is_held:
            body = api.with_history(self._body | self._tools, self._prompt, self._session.request())
            if not self._limits.takes_repeated_roles:
                body[api.HISTORY] = limits.alternating(body[api.HISTORY], api.TEXT)
        elif self._body.get("previous_response_id"):
            id, results = self._conversation.latest_reply()
            body = self._body | {"previous_response_id": id or self._history.follows}
            body |= {"input": results + self._prompt + self._history.messages} if results else {}
        else:
            return self._data
        if self._lookups == MOST_LOOKUPS and not _demands_a_call(self._body):
            body["tool_choice"] = api.NO_CALLS
        return json.dumps(body, separators=(",", ":")).encode()

    def log_reply(self) -> bool:
        """Log the reply, and answer its calls to memory. Return whether the model has to be called again."""
        api, session = self._api, self._session
        try:
            said = [formats.checked(message, api.FORMAT) for message in api.said()]
        except EverlogError as error:
            raise HTTPException(502, f"The provider's reply cannot be stored. {error}") from None
        calls = [call for message in said for call in formats.read(message).calls]
        ours = [call for call in calls if call.name in api.hidden]
        is_lookup = bool(ours) and ours == calls
        if is_lookup and self._lookups == MOST_LOOKUPS:
            problem = f"The model called the memory tools {MOST_LOOKUPS + 1} times in a row, and gave no answer."
            raise HTTPException(502, f"{problem} Start the proxy with --no-tools.", {"x-should-retry": "false"})
        self._lookups += is_lookup
        self._keep_limits()
        ids = dict.fromkeys(filter(None, (api.stream_id, string(api.reply.get("id")))))
        source = UNSEEN if is_lookup and api.stream_id is None else " ".join(ids) or RELAYED
        results = [(api.result(call.id, session.call(call.name, call.arguments)), UNSEEN) for call in ours]
        if said:
            self._conversation.add([*((message, source) for message in said), *results])
        if not self._is_held and (used := _prompt_tokens(api.reply)) > self._preamble:
            session.report_usage(used - self._preamble)
        return is_lookup

    def recover(self, status: int, failure: bytes) -> bool:
        """Apply, once each, a remedy that may cure the provider's error. Return whether to call the model again."""
        if self._is_held or status not in _REFUSALS:
            return False
        if limits.STALE_THINKING.search(failure):
            return self._compact(keep_thinking=False)
        if limits.OVERFLOW.search(failure):
            return self._shrink(*limits.stated_tokens(failure))
        if limits.REPEATED_ROLE.search(failure) and self._limits.takes_repeated_roles:
            self._limits = replace(self._limits, takes_repeated_roles=False)
            return True
        if limits.NO_TOOLS.search(failure) and self._tools and not (self._body.get("tools") or self._lookups):
            self._limits = replace(self._limits, takes_tools=False)
            self._choose_tools()
            self._session._configure(**self._settings())
            return True
        return False

    def _shrink(self, size: int, most: int) -> bool:
        """Compact to below what was refused, since that may be far less than the window that the proxy was given."""
        settings = self._session._settings
        taken = settings.reserve + settings.preamble
        if taken + _LEAST_HISTORY <= most < settings.window:
            self._limits = replace(self._limits, window=most)
        share = (most - settings.reserve) / size if 0 < most < size else 1
        room = int((settings.preamble + self._session.status().tokens) * share) - settings.preamble
        return self._compact(window=min(self._window, taken + max(room, _LEAST_HISTORY)))

    def _compact(self, **settings: Any) -> bool:
        if self._has_compacted:
            return False
        self._has_compacted = True
        self._session._configure(**settings)
        try:
            self._session.compact()
        except EverlogError as error:
            if self._memory.has_failed(error):
                raise
            return False  # Nothing smaller can be made. The client gets the provider's error, which it may act on.
        self._session._configure(window=self._window)
        return True

    @property
    def _window(self) -> int:
        return self._limits.window or self._options.window

    def _choose_tools(self) -> None:
        body, is_allowed = self._body, self._options.has_tools and self._limits.takes_tools
        self._api.hidden = OFFERED_TOOLS if is_allowed and not self._is_held and _can_add_tools(body) else ()
        ours = [self._api.FORMAT.tool(t.name, t.description, t.schema) for t in tools.chosen(self._api.hidden)]
        self._tools = {"tools": [*(body.get("tools") or []), *ours]} if ours else {}
        self._preamble = _preamble_tokens(body | self._tools, self._prompt)

    def _keep_limits(self) -> None:
        """The call has succeeded within these limits, so the session's later requests start with them."""
        self._conversation.limits = found = self._limits
        model = f"The model {found.model!r:.100}"
        if found.window:
            _warn_once(f"{model} takes {found.window:,} tokens. Pass --window {found.window} to avoid refused calls.")
        if not found.takes_tools:
            _warn_once(f"{model} refused the memory tools, and was asked without. --no-tools avoids the refused calls.")

    def _settings(self) -> Json:
        window = self._window
        reply = max((limit for key in _REPLY_LIMITS if type(limit := self._body.get(key)) is int), default=0)
        reply = min(reply, int(window * _CODING_REPLY_SHARE)) if self._hint.is_coding_client else max(reply, 0)
        if reply + self._preamble >= window:
            raise EverlogError(
                f"The request's system prompt and tools take {self._preamble:,} tokens and its reply limit {reply:,}, "
                f"which leaves nothing of a window of {window:,}. Lower the limit, or raise the proxy's --window."
            )
        has_budget = mapping(self._body.get("thinking")).get("type") == "enabled"
        return {"window": window, "reserve": reply, "preamble": self._preamble, "keep_thinking": has_budget}


def _parsed(api: Api, data: bytes) -> tuple[Json, list[Json]]:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise EverlogError(f"The request's body is not JSON: {error}. Send a JSON object in UTF-8.") from None
    messages = api.history(body) if isinstance(body, dict) else None
    is_list = isinstance(messages, list) and all(isinstance(message, dict) for message in messages)
    if not is_list or not (messages or api.held(body)[0]):
        raise EverlogError(f"The request has no list of messages. Send one under `{api.HISTORY}`.")
    if not isinstance(body.get("tools") or [], list):
        raise EverlogError("The request's `tools` is not a list. Send a list of definitions, or leave it out.")
    return body, blocks(messages)


def _can_add_tools(body: Json) -> bool:
    """Not beside the client's own tools of the same names or in the older `functions` form, nor for several replies."""
    names = (mapping(tool.get("function") or tool).get("name") for tool in blocks(body.get("tools")))
    return not (any(name in OFFERED_TOOLS for name in names) or body.get("functions") or body.get("n") not in (None, 1))


def _demands_a_call(body: Json) -> bool:
    """Whether the client relies on a call to one of its own tools."""
    choice = body.get("tool_choice")
    kind = mapping(choice).get("mode") or mapping(choice).get("type") or choice
    return bool(body.get("tools")) and kind not in (None, "auto", "none")


def _preamble_tokens(body: Json, prompt: list[Json]) -> int:
    """Of all that the model reads besides the history."""
    system = [{"content": body[key]} for key in ("system", "instructions") if body.get(key)]
    loaded = [tool for tool in blocks(body.get("tools")) if not tool.get("defer_loading")]
    schemas = filter(None, [loaded, body.get("functions"), body.get("response_format")])
    texts = (json.dumps(schema, ensure_ascii=False) for schema in schemas)
    return sum(weigh(message, _count).tokens for message in system + prompt) + sum(map(_count, texts))


def _prompt_tokens(reply: Json) -> int:
    """0 if the provider does not say."""
    try:
        return formats.prompt_tokens(reply.get("usage")) or 0
    except EverlogError:
        return 0
