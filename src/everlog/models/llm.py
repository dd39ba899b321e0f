"""A chat model: a function of the caller's, or a provider's through its official SDK."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from everlog.core.errors import EverlogError, MissingExtraError
from everlog.core.records import Json
from everlog.core.settings import ModelSettings
from everlog.models import Chat


class Answer(NamedTuple):
    text: str
    tokens: int | None = None
    """Input and output together, if the provider reported them."""
    is_cut_off: bool = False


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    answer: Callable[[list[Json]], Answer]
    is_local: bool
    """What it reads stays on this machine. Only the user can know that."""


class _Provider(NamedTuple):
    package: str
    key_variable: str | None
    url: str | None = None
    """None leaves it to the SDK, which also reads its own environment variable."""
    limit_argument: str = "max_tokens"


_PROVIDERS = {
    "openai": _Provider("openai", "OPENAI_API_KEY", limit_argument="max_completion_tokens"),
    "anthropic": _Provider("anthropic", "ANTHROPIC_API_KEY"),
    "gemini": _Provider("openai", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta/openai/"),
    "ollama": _Provider("openai", None, "http://localhost:11434/v1"),
}


def load(choice: str | Chat, settings: ModelSettings) -> Model:
    """Raise if the model could never be called. Nothing is imported or sent until it is."""
    if callable(choice):
        name = getattr(choice, "__name__", type(choice).__name__)
        return Model(name, partial(_from_function, choice), is_local=getattr(choice, "remote", True) is False)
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
    client = {"api_key": _key(choice, provider, url), "base_url": url or provider.url}
    client_options = client | {"timeout": settings.timeout_seconds}
    options = {"model": name, provider.limit_argument: settings.output_tokens}
    ask = _from_anthropic if provider.package == "anthropic" else _from_openai
    return Model(choice, partial(ask, client_options, options), is_local=settings.local and settings.name == choice)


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


def _from_openai(client_options: dict[str, Any], options: Json, messages: list[Any]) -> Answer:
    from openai import OpenAI

    with OpenAI(**client_options) as client:
        response = client.chat.completions.create(messages=messages, **options)
    choice, tokens = response.choices[0], response.usage.total_tokens if response.usage else None
    return Answer(choice.message.content or "", tokens, choice.finish_reason == "length")


def _from_anthropic(client_options: dict[str, Any], options: Json, messages: list[Any]) -> Answer:
    from anthropic import Anthropic

    with Anthropic(**client_options) as client:
        response = client.messages.create(system=messages[0]["content"], messages=messages[1:], **options)
    text = "".join(block.text for block in response.content if block.type == "text")
    tokens = response.usage.input_tokens + response.usage.output_tokens
    return Answer(text, tokens, response.stop_reason == "max_tokens")
