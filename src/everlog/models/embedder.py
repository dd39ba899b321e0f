"""Turns text into vectors: with an ONNX model, an OpenAI-compatible endpoint, or a function."""

import json
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlog.errors import EverlogError
from everlog.models import Embed

_TIMEOUT_SECONDS = 30
_loading = threading.Lock()
_loaded: dict[str, "Embedder"] = {}


class EmbedderError(EverlogError):
    """The embedder cannot be loaded, or did not answer with vectors."""


@dataclass(frozen=True, slots=True)
class Embedder:
    name: str
    function: Embed
    is_remote: bool
    """Text may leave this machine."""
    is_latin_only: bool = False
    """Its vectors of text in other scripts are noise."""

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One unit vector for each text."""
        try:
            vectors = np.asarray(self.function(texts), np.float32)
        except Exception as error:
            raise EmbedderError(f"The embedder {self.name} failed: {error}. Check that it is running.") from error
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
            raise EmbedderError(f"The embedder {self.name} must give one list of finite numbers for each text. Fix it.")
        return unit(vectors)


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each row at length 1. A row of zeros stays so."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, 1e-12)[..., None], np.float32)


def name_of(choice: str | Embed) -> str:
    return choice if isinstance(choice, str) else getattr(choice, "__name__", type(choice).__name__)


def load(choice: str | Embed, url: str | None = None) -> Embedder:
    """The embedder that `choice` names. A model is fetched if need be, and loaded once for the whole process."""
    if not isinstance(choice, str):
        # Nothing shows what a function does with its text, so it counts as remote unless it says otherwise.
        return Embedder(name_of(choice), choice, is_remote=getattr(choice, "remote", True))
    if choice.startswith("openai:"):
        return Embedder(choice, _endpoint(choice.removeprefix("openai:"), url), is_remote=True)
    with _loading:
        if choice not in _loaded:
            _loaded[choice] = _local(choice)
        return _loaded[choice]


def already_loaded(choice: str | Embed) -> Embedder | None:
    """The local model that `choice` names, if it can be had with no wait."""
    return _loaded.get(choice) if isinstance(choice, str) else None


def _local(name: str) -> Embedder:
    from everlog.models.embedder_onnx import OnnxModel

    try:
        model = OnnxModel(name)
    except Exception as error:  # The hub, tokenizers and onnxruntime share no narrower base.
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        need = "onnxruntime, which not every system has" if isinstance(error, ImportError) else "the network once"
        raise EmbedderError(
            f"The embedder {name} cannot be loaded: {cause}. It needs {need}. "
            'To do without it, set embedder = "none" under [search] in everlog.toml.'
        ) from error
    return Embedder(name, model, is_remote=False, is_latin_only=model.is_latin_only)


def _endpoint(model: str, url: str | None) -> Embed:
    from urllib.request import Request, urlopen

    base = (url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1").rstrip("/")
    if not base.startswith(("http://", "https://")):
        raise EmbedderError(f"The embedder's URL {base!r} is not HTTP. Use one such as http://localhost:11434/v1.")
    # A store may be someone else's, so an address in its settings never gets the key that is meant for OpenAI.
    key = os.environ.get("EVERLOG_EMBEDDER_KEY") or (None if url else os.environ.get("OPENAI_API_KEY"))

    def embed(texts: Sequence[str]) -> list[list[float]]:
        body = json.dumps({"model": model, "input": list(texts)}).encode()
        request = Request(f"{base}/embeddings", body, {"Content-Type": "application/json"})
        if key:
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return [item["embedding"] for item in sorted(json.load(response)["data"], key=lambda item: item["index"])]

    return embed
