"""Turns text into vectors: with an ONNX model, an OpenAI-compatible endpoint, or a function."""

import json
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from everlog.core.errors import EverlogError
from everlog.core.frozen import Frozen
from everlog.models import Embed, function_name

_TIMEOUT_SECONDS = 30
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 256
_COMMON_CHINESE = "咖啡"
"""A tokenizer that lacks this everyday word was trained on Latin script only."""

_loading = threading.Lock()
_loaded: dict[str, "Embedder"] = {}


class EmbedderError(EverlogError):
    """The embedder cannot be loaded, or did not answer with vectors."""


class Embedder(Frozen):
    name: str
    function: Embed
    is_remote: bool
    """Text may leave this machine."""
    is_latin_only: bool = False
    """The model gives meaningless vectors for text in other scripts."""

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
    """Normalise each row to length 1. A row of zeros is left as it is."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, 1e-12)[..., None], np.float32)


def name_of(choice: str | Embed) -> str:
    return choice if isinstance(choice, str) else function_name(choice)


def load(choice: str | Embed, url: str | None = None) -> Embedder:
    """The embedder that `choice` names. A model is fetched if need be, and loaded once for the whole process."""
    if not isinstance(choice, str):
        # A function may send its text anywhere, so it counts as remote unless it sets `remote = False`.
        return Embedder(name_of(choice), choice, is_remote=getattr(choice, "remote", True) is not False)
    if choice.startswith("openai:"):
        return Embedder(choice, _endpoint(choice.removeprefix("openai:"), url), is_remote=True)
    with _loading:
        if choice not in _loaded:
            _loaded[choice] = _local(choice)
        return _loaded[choice]


def already_loaded(choice: str | Embed) -> Embedder | None:
    """The local model that `choice` names, if this process has loaded it."""
    return _loaded.get(choice) if isinstance(choice, str) else None


def _local(name: str) -> Embedder:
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


class OnnxModel:
    """A sentence encoder in ONNX form, from the Hugging Face hub or a folder."""

    def __init__(self, name: str) -> None:
        # Both libraries read these as they are imported, and report usage unless told not to.
        os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        tokenizer = Tokenizer.from_file(_find(name, ["tokenizer.json"]))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # Planning memory anew for each length of text costs more than it saves.
        self._session = onnxruntime.InferenceSession(_find(name, _ONNX_FILES), options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        pieces = self._tokenizer.encode(_COMMON_CHINESE).ids
        self.is_latin_only = self._tokenizer.token_to_id("[UNK]") in pieces

    def __call__(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        """No batching: a quantised model scales by the whole batch, so a text's vector would depend on the others."""
        if len(texts) > 1:
            with suppress(RuntimeError):  # No pool takes work once Python has begun to exit. Any other error recurs.
                from concurrent.futures import ThreadPoolExecutor  # Imported late: hooks embed nothing.

                with ThreadPoolExecutor(os.cpu_count()) as cores:
                    return list(cores.map(self._vector, texts))
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        return np.asarray(states.reshape(-1, states.shape[-1]).mean(axis=0), np.float32)


def _find(name: str, files: Sequence[str]) -> str:
    """The path of the first of `files` that the model has. The hub is asked only if none is on this machine."""
    if (folder := Path(name).expanduser()).is_dir():
        found = [str(folder / file) for file in files if (folder / file).is_file()]
    else:
        from huggingface_hub import (
            constants,
            errors,
            get_hf_file_metadata,
            hf_hub_download,
            hf_hub_url,
            try_to_load_from_cache,
        )

        constants.HF_HUB_DISABLE_TELEMETRY = True  # The host program may have imported the hub already.
        found = [path for file in files if isinstance(path := try_to_load_from_cache(name, file), str)]
        for file in () if found else files:
            with suppress(errors.RemoteEntryNotFoundError):
                get_hf_file_metadata(hf_hub_url(name, file))  # Offline this fails at once. A download retries for 23 s.
                return str(hf_hub_download(name, file))
    if not found:
        raise FileNotFoundError(f"it has no {' or '.join(files)}")
    return found[0]
