"""Streams the chats of a chat app's export, so that only one is in memory at a time.

An export is a JSON array, bare or under the key `conversations`, in a file of its own or in the ZIP that is downloaded.
"""

import codecs
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from everlog.core.errors import EverlogError
from everlog.formats.content import mapping
from everlog.integrations.importing.reading import MAX_JSON_BYTES, Progress, UnknownFileError, opened

_MEMBER = re.compile(r"(?:^|[/\\])conversations(?:[-_]\d+)?\.json$")
_INNER_ZIP = re.compile(r"conversations[^/]*\.zip$", re.I)
_START = re.compile(r'\s*(?:\{\s*"conversations"\s*:\s*)?\[')
_NEXT = re.compile(r"[\s,]*")
_CHAT_OPENING = re.compile(r'\{\s*"\w+"')
_CHAT_KEYS = {"mapping", "chat_messages"}
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_parse = json.JSONDecoder().raw_decode
_CHUNK_BYTES = 2**18
_FIRST_CHATS = 20
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
"""A `RuntimeError` is for a password, or for an unknown way of compressing."""


class Damaged(NamedTuple):
    """It stands for a chat that cannot be read."""

    cause: str


_NOT_JSON, _NOT_UTF8 = Damaged("not valid JSON"), Damaged("not UTF-8")


def first_keys(path: Path, *, is_zip: bool) -> set[str]:
    """The keys of the first few chats, which tell whose export this is."""
    keys: set[str] = set()
    try:
        for _, chat in islice(chats(path, lambda _: None), _FIRST_CHATS):
            keys |= mapping(chat).keys()
    except EverlogError:  # A reader reports the damage later, but a ZIP with no readable chat gets no reader.
        if not keys and is_zip:
            raise
    return keys


def chats(path: Path, progress: Progress) -> Iterator[tuple[str, Any]]:
    """Each chat, with its place. A member that is cut short, or cannot be unpacked, fails after the others are read."""
    faults = []
    with opened(path) as file:
        for name, open_member in _members(file, path):
            numbers = count(1)
            try:
                for chat in _array(open_member()):
                    yield f"{name}chat {next(numbers)}", chat
                    progress(file.tell())
            except _ZIP_DAMAGE as error:
                faults.append(f"{name}chat {next(numbers)} ({error})")
    if faults:
        raise EverlogError(
            f"{path} cannot be read from {' and '.join(faults)} on. Any chats before that were read. Download it again."
        )


def _members(file: IO[bytes], path: Path) -> list[tuple[str, Callable[[], IO[bytes]]]]:
    """For each file of chats, what to put before a place in it, and a function that opens it."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if not is_zip:
        return [("", lambda: file)]
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_DAMAGE as error:
        raise EverlogError(f"{path} cannot be unpacked ({error}). Download it again.") from None
    names = sorted(filter(_MEMBER.search, archive.namelist()))
    if not names and any(map(_INNER_ZIP.search, archive.namelist())):
        raise UnknownFileError(f"{path} has its chats in another ZIP file. Unpack it, and import the folder.")
    return [(f"{name}, ", partial(archive.open, name)) for name in names]


def _array(file: IO[bytes]) -> Iterator[Any]:
    """The array's values, with a `Damaged` for one that cannot be read. Reading goes on at the next whole chat."""
    buffer = _Buffer(file)
    if not buffer.skip(_START):
        raise ValueError("not a JSON array")
    opening = found[0] if (found := _CHAT_OPENING.search(buffer.text, buffer.at)) else "{"
    while buffer.skip_to_value():
        yield (value := buffer.value())
        if value is _NOT_JSON:
            # The parts of a chat may open in the same way as a chat does.
            while not (value is _NOT_UTF8 or mapping(value).keys() & _CHAT_KEYS):
                if not buffer.find(opening):
                    return
                value = buffer.value()
            yield value


class _Buffer:
    """The part of a file's text that is being read. A byte that is not UTF-8 becomes a surrogate."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._decode = file, codecs.getincrementaldecoder("utf-8-sig")("surrogateescape").decode
        self.text, self.at = "", 0
        self._read_more()

    def skip(self, pattern: re.Pattern[str]) -> bool:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return bool(found)

    def skip_to_value(self) -> bool:
        """False at the end of the array."""
        while self.skip(_NEXT) and self.at == len(self.text):
            if not self._read_more():
                raise ValueError("cut short")
        return self.text[self.at] != "]"

    def find(self, wanted: str) -> bool:
        while (found := self.text.find(wanted, self.at)) < 0:
            self.at = max(self.at, len(self.text) - len(wanted))
            if not self._read_more():
                return False
        self.at = found
        return True

    def value(self) -> Any:
        """One that runs past the end of the text is tried again with twice as much."""
        while True:
            try:
                value, end = _parse(self.text, self.at)
            except (ValueError, RecursionError) as error:
                if not (isinstance(error, json.JSONDecodeError) and _is_cut(error)):
                    self.at += 1
                    return _NOT_JSON
                if len(self.text) - self.at > MAX_JSON_BYTES:
                    raise ValueError(f"over the limit of {MAX_JSON_BYTES >> 20} MB") from None
                if not self._read_more():
                    raise ValueError("cut short") from None
            else:
                start, self.at = self.at, end
                return _NOT_UTF8 if not self.text.isascii() and _BAD_BYTE.search(self.text, start, end) else value

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK_BYTES, len(self.text) - self.at))
        self.text, self.at = self.text[self.at :] + self._decode(more), 0
        return bool(more)


def _is_cut(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or len(error.doc) - error.pos < 20
