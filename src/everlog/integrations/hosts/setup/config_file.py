"""Another program's configuration file, edited in memory and then saved in one step."""

import codecs
import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import json5

from everlog.core.errors import EverlogError
from everlog.integrations.hosts.setup import json_edit, toml_edit
from everlog.integrations.hosts.setup.json_edit import KeyPath
from everlog.store.disk import make_folder, replacing


class ConfigFile:
    """JSON, JSON5 or TOML. A byte order mark, line ends, permissions and a link to the file all stay."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.changes: list[str] = []
        """The edits, to show to the user. They show only values that everlog wrote, since others may be secret."""
        self._is_toml = path.suffix == ".toml"
        self._saved = self._read()
        self._encoding = "utf-8-sig" if self._saved.startswith(codecs.BOM_UTF8) else "utf-8"
        try:
            text = self._saved.decode(self._encoding)
        except UnicodeError:
            raise self._refusal("is not UTF-8", "Save it with the UTF-8 encoding") from None
        self._newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
        self._text = text.replace(self._newline, "\n") if text.strip() or self._is_toml else "{}\n"
        try:
            self._data = self._parsed(self._text)
        except (ValueError, RecursionError) as error:
            cause = str(error).replace("<string>:", "line ")
            raise self._refusal(f"is not valid {'TOML' if self._is_toml else 'JSON'} ({cause})", "Correct it") from None

    def get(self, path: KeyPath, kind: type = object) -> Any:
        """The value at `path`, which has to be of this `kind` if there is one."""
        parent = self.get(path[:-1], dict if isinstance(path[-1], str) else list) if path else None
        if not path:
            value = self._data
        elif isinstance(path[-1], str):
            value = (parent or {}).get(path[-1])
        else:
            value = parent[path[-1]] if parent and path[-1] < len(parent) else None
        if value is not None and not isinstance(value, kind):
            wanted = "a list" if kind is list else "a set of keys and values"
            raise self._refusal(f"should have {wanted} at {_dotted(path) or 'its top level'}", "Correct it")
        return value

    def put(self, path: KeyPath, value: object) -> None:
        if self.get(path) == value:
            return
        self.changes.append(f"+ {_dotted(path)} = {json.dumps(value, ensure_ascii=False)}")
        while len(path) > 1 and self.get(path[:-1]) is None:
            path, value = path[:-1], {path[-1]: value} if isinstance(path[-1], str) else [value]
        self._edit(path, value)

    def delete(self, path: KeyPath) -> None:
        """Remove the value at `path`, and whatever held nothing else."""
        if self.get(path) is None:
            return
        self.changes.append(f"- {_dotted(path)}")
        while len(path) > 1 and len(self.get(path[:-1])) == 1:
            path = path[:-1]
        self._edit(path, None)

    def save(self) -> None:
        def check_unchanged() -> None:
            if self._read() != self._saved:
                raise self._refusal("changed while it was being edited", "Close the program that uses it")

        target = self.path.resolve()
        try:
            make_folder(target.parent)
            with replacing(target, last_check=check_unchanged) as draft:
                draft.write(self._text.replace("\n", self._newline).encode(self._encoding))
        except OSError as error:
            raise self._refusal(f"cannot be written ({error.strerror})", "Check its folder and the disk") from error

    def _edit(self, path: KeyPath, value: object) -> None:
        """None deletes. The new text has to read as exactly the data that was meant."""
        if self._is_toml:
            attempts = list(toml_edit.attempts(self._text, path, value))
        else:
            attempts = [json_edit.delete(self._text, path) if value is None else json_edit.put(self._text, path, value)]
        toml_edit.assign(self._data, path, value)
        for text in attempts:
            with suppress(ValueError):
                if self._parsed(text) == self._data:
                    self._text = text
                    return
        raise self._refusal(f"cannot be edited safely at {_dotted(path)}", "Remove any key that it has twice")

    def _read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise self._refusal(f"cannot be read ({error.strerror})", "Check its permissions") from error

    def _parsed(self, text: str) -> Any:
        if self._is_toml:
            return tomllib.loads(text)
        try:
            return json.loads(text)
        except ValueError:  # JSON5 comes second as it takes far longer, and ~/.claude.json grows to megabytes.
            return json5.loads(text)

    def _refusal(self, cause: str, remedy: str) -> EverlogError:
        return EverlogError(f"{self.path} {cause}, and was left as it is. {remedy}, then run setup again.")


def _dotted(path: KeyPath) -> str:
    return "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path).lstrip(".")
