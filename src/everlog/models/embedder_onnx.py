"""A sentence encoder in ONNX form, from the Hugging Face hub or a folder."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 256
_COMMON_CHINESE = "咖啡"


class OnnxModel:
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
        self._session = onnxruntime.InferenceSession(_find(name, _WEIGHTS), options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        pieces = self._tokenizer.encode(_COMMON_CHINESE).ids
        self.is_latin_only = self._tokenizer.token_to_id("[UNK]") in pieces

    def __call__(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        if len(texts) == 1:
            return [self._vector(texts[0])]
        # One text a run: a quantised model scales by the whole batch, so company would change a text's vector.
        with ThreadPoolExecutor(os.cpu_count()) as cores:
            return list(cores.map(self._vector, texts))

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
