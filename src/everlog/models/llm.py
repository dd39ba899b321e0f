"""A chat model: a function of the caller's, or a provider's through its official SDK."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from everlog.core.errors import EverlogError, MissingExtraError
from everlog.core.records import Json
from everlog.core.settings import ModelSettings
from everlog.models import Chat, function_name

Stop = Literal["finished", "limit", "filtered"]
"""Why an answer ended: the model had finished, it ran out of tokens, or the provider stopped it."""

_STOPS: dict[str | None, Stop] = {
    "length": "limit",
    "max_tokens": "limit",
    "model_context_window_exceeded": "limit",
    "content_filter": "filtered",
    "refusal": "filtered",
}
_NEEDED_HEADERS = {"host", "content-length", "content-type", "accept", "anthropic-version", "authorization"}


class Answer(NamedTuple):
    text: str
    tokens: int | None = None
    """Input and output together, if the provider reported them."""
    prompt_tokens: int | None = None
    """How much of the prompt an OpenAI-compatible server says that it read."""
    stop: Stop = "finished"


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    answer: Callable[[list[Json]], Answer]
    is_local: bool
    """The user has declared that what the model reads stays on this machine."""


class _Provider(NamedTuple):
    package: str
    key_variable: str | None
    url: str | None = None
    """None leaves the address to the SDK, which also reads it from the environment."""
    limit_argument: str = "max_tokens"


class _Connection(NamedTuple):
    key: str
    url: str | None
    """None for the SDK's own provider, or for the gateway that the environment names."""
    timeout: float

    def client_options(self, http_client: Callable[..., object]) -> dict[str, Any]:
        """The SDK client's arguments.

        Whatever its address, an SDK adds headers from the environment: a gateway's key, organisation and project ids.
        Those are meant for the SDK's own provider, so any other address gets only the headers that a call needs.
        """
        options = {"api_key": self.key, "base_url": self.url, "timeout": self.timeout}
        if self.url is None:
            return options
        return options | {
            "default_headers": {"Authorization": f"Bearer {self.key}"},
            "http_client": http_client(event_hooks={"request": [_drop_other_headers]}),
        }


_PROVIDERS = {
    "openai": _Provider("openai", "OPENAI_API_KEY", limit_argument="max_completion_tokens"),
    "anthropic": _Provider("anthropic", "ANTHROPIC_API_KEY"),
    "gemini": _Provider("openai", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta/openai/"),
    "ollama": _Provider("openai", None, "http://localhost:11434/v1"),
}


def load(choice: str | Chat, settings: ModelSettings) -> Model:
    """Raise if the model could never be called. Its SDK is not imported before the first call."""
    if callable(choice):
        is_local = getattr(choice, "remote", True) is False
        return Model(function_name(choice), partial(_from_function, choice), is_local)
    prefix, _, name = choice.partition(":") if isinstance(choice, str) else ("", "", "")
    if prefix not in _PROVIDERS or not name.strip():
        raise EverlogError(
            f"{choice!r} is not a model. Pass a function, or PROVIDER:NAME with one of {', '.join(_PROVIDERS)}."
        )
    provider = _PROVIDERS[prefix]
    if find_spec(provider.package) is None:
        raise MissingExtraError.of(provider.package, "llm")
    # The address and `local` describe the model in the settings, and must not pass to another.
    url = settings.url if settings.name in (None, choice) else None
    if url and not url.startswith(("http://", "https://")):
        raise EverlogError(f"The model's URL {url!r} is not HTTP. Use one such as http://localhost:8080/v1.")
    connection = _Connection(_key(choice, provider, url), url or provider.url, settings.timeout_seconds)
    options = {"model": name, provider.limit_argument: settings.output_tokens}
    ask = _from_anthropic if provider.package == "anthropic" else _from_openai
    return Model(choice, partial(ask, connection, options), is_local=settings.local and settings.name == choice)


def _key(choice: str, provider: _Provider, url: str | None) -> str:
    # A store may be someone else's, so an address in its settings never gets the key that is meant for the provider.
    if url:
        return os.environ.get("EVERLOG_MODEL_KEY") or "none"
    if provider.key_variable is None:
        return "none"
    if key := os.environ.get(provider.key_variable):
        return key
    raise EverlogError(f"The model {choice} needs a key. Set {provider.key_variable}.")


def _from_function(chat: Chat, messages: list[Json]) -> Answer:
    text = chat(messages)
    if not isinstance(text, str):
        raise TypeError(f"it returned a {type(text).__name__}, where text is needed")
    return Answer(text)


def _from_openai(connection: _Connection, options: Json, messages: list[Any]) -> Answer:
    from openai import DefaultHttpxClient, OpenAI

    with OpenAI(**connection.client_options(DefaultHttpxClient)) as client:
        response = client.chat.completions.create(messages=messages, **options)
    choice, usage = response.choices[0], response.usage
    return Answer(
        choice.message.content or "",
        tokens=usage.total_tokens if usage else None,
        prompt_tokens=usage.prompt_tokens if usage else None,
        stop=_STOPS.get(choice.finish_reason, "finished"),
    )


def _from_anthropic(connection: _Connection, options: Json, messages: list[Any]) -> Answer:
    from anthropic import Anthropic, DefaultHttpxClient

    with Anthropic(**connection.client_options(DefaultHttpxClient)) as client:
        response = client.messages.create(system=messages[0]["content"], messages=messages[1:], **options)
    return Answer(
        "".join(block.text for block in response.content if block.type == "text"),
        tokens=response.usage.input_tokens + response.usage.output_tokens,
        stop=_STOPS.get(response.stop_reason, "finished"),
    )


def _drop_other_headers(request: Any) -> None:
    for name in set(request.headers) - _NEEDED_HEADERS:
        del request.headers[name]
    request.headers["user-agent"] = "everlog"
