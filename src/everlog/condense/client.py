"""Every call to the model goes through here, to be masked, counted against the daily cap, and checked."""

import threading
from collections.abc import Callable
from datetime import datetime
from importlib.resources import files
from typing import TypeVar

from everlog.condense.checks import RejectedError
from everlog.condense.spend import PausedError, SpendTracker
from everlog.core.errors import EverlogError
from everlog.core.escaping import encodable, one_line, wrap
from everlog.core.masking import mask
from everlog.core.records import Json
from everlog.core.settings import ModelSettings
from everlog.core.times import local, now
from everlog.core.tracing import span
from everlog.core.visibility import Reader
from everlog.models.llm import Answer, Model
from everlog.models.tokens import Count
from everlog.store import Store

_Read = TypeVar("_Read")
_TOKENS_PER_WORD = 2
"""The model is given its limit in words. It allows for the refs and labels on each line."""
_READ_SHARE, _SMALLEST_WINDOW = 0.7, 1_000
"""Tokenizers differ, but a server that reports less than this share of a prompt has cut the prompt to its window."""


class StoppedError(EverlogError):
    def __init__(self) -> None:
        super().__init__("The memory was closed. What was left undone is taken up when it is next used.")


def prompt(store: Store, name: str) -> str:
    """The store's own prompts/NAME.txt, or else the package's."""
    if own := store.document(f"prompts/{name}.txt"):
        if not own.text.strip():
            raise EverlogError(f"{own.path} is empty. Write a prompt in it, or delete it to use everlog's own.")
        return own.text.replace("\r\n", "\n").strip()
    return files("everlog.condense").joinpath("prompts", f"{name}.txt").read_text("utf-8").strip()


class ModelClient:
    def __init__(self, store: Store, model: Model, settings: ModelSettings, count: Count) -> None:
        self.model, self.settings, self.count = model, settings, count
        self.reader = Reader("local" if model.is_local else "private")
        """What the model may see: local records only if it runs on this machine."""
        self.stopping = threading.Event()
        """Once set, no new call starts."""
        self.stopped = threading.Event()
        """Once set, an answer that arrives is discarded."""
        self._store = store
        self._spend = SpendTracker(store, model.name, settings.daily_tokens)
        self._paused_until: datetime | None = None

    @property
    def is_paused(self) -> bool:
        """Whether this process has met a pause. It does not read the store, so it is cheap enough for `context()`."""
        return self._paused_until is not None and now() < self._paused_until

    def ask(self, name: str, material: str, limit: int, read: Callable[[str], _Read]) -> _Read:
        """Send the prompt `name`, and parse the answer with `read`. A rejected answer is asked for once more."""
        system = prompt(self._store, name)
        words = max(1, limit // _TOKENS_PER_WORD)
        question = f"{wrap('material', self.reader.shown(material))}\nAnswer as instructed, within {words} words."
        try:
            try:
                return self._attempt(name, system, question, limit, read)
            except RejectedError as error:
                return self._attempt(
                    name, system, f"{question} Your last answer was rejected, as {error}.", limit, read
                )
        except PausedError as pause:
            self._paused_until = pause.until
            raise

    def _attempt(self, job: str, system: str, question: str, limit: int, read: Callable[[str], _Read]) -> _Read:
        if self.stopping.is_set():
            raise StoppedError
        sent = self.count(system) + self.count(question)
        self._spend.charge(charged := sent + limit)
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        answer = self._call(job, messages, charged)
        correction = (answer.tokens or sent + self.count(answer.text)) - charged
        text = answer.text if answer.stop == "finished" else answer.text.rpartition("\n")[0]
        if text.lstrip().startswith("<think>"):  # Open models may put their reasoning in the answer.
            text = text.partition("</think>")[2]
        if cause := _misconfiguration(answer, text, sent):
            # Asking again would fail alike, and a second rejection would pass these messages over for good.
            until = self._spend.fail(-correction, cause)
            raise PausedError(f"The model {self.model.name} is paused, as {cause}. Nothing is lost.", until)
        try:
            result = read(encodable(text).strip())
        except RejectedError as error:
            self._spend.settle(correction, rejection=str(error))
            raise
        self._spend.settle(correction)
        return result

    def _call(self, job: str, messages: list[Json], charged: int) -> Answer:
        try:
            with span("model", {"everlog.job": job, "gen_ai.request.model": self.model.name}) as traced:
                answer = self.model.answer(messages)
                if answer.tokens:
                    traced["everlog.tokens"] = answer.tokens
        except Exception as error:  # A function of the caller's may raise anything.
            self._check_open()
            # Only the error's kind is stored: its text may quote the request, where `erase` would not find it.
            until = self._spend.fail(charged, f"it failed with {type(error).__name__}")
            cause = one_line(mask(str(error)), 300).rstrip(".")
            raise PausedError(
                f"The model {self.model.name} failed with {type(error).__name__}: {cause}. Nothing is lost, and it is "
                f"tried again after {local(until):%H:%M:%S}.",
                until,
            ) from error
        self._check_open()
        return answer

    def _check_open(self) -> None:
        if self.stopped.is_set():
            raise StoppedError


def _misconfiguration(answer: Answer, text: str, sent: int) -> str | None:
    """Why no answer can be used until a setting changes, if so. `text` is what is complete of this answer."""
    if answer.prompt_tokens and _SMALLEST_WINDOW <= answer.prompt_tokens < sent * _READ_SHARE:
        return (
            f"its server read only {answer.prompt_tokens:,} of a prompt's {sent:,} tokens. Raise the server's context "
            "length (OLLAMA_CONTEXT_LENGTH for Ollama), or lower model.input_tokens in everlog.toml"
        )
    if answer.stop == "limit" and not text.strip():
        return "it ran out of tokens before it answered. Raise model.output_tokens in everlog.toml"
    return None
