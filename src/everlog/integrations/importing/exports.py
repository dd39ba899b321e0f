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
from typing import IO, Any

from everlog.core.errors import EverlogError
from everlog.formats.content import mapping
from everlog.integrations.importing.reading import MAX_JSON_BYTES, Progress, opened

_MEMBER = re.compile(r"(?:^|[/\\])conversations(?:[-_]\d+)?\.json$")
_START = re.compile(r'\s*(?:\{\s*"conversations"\s*:\s*)?\[')
_NEXT = re.compile(r"[\s,]*")
_CHUNK_BYTES = 2**18
_FIRST_CHATS = 20
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
"""A `RuntimeError` is for a password, or for an unknown way of compressing."""


def first_keys(path: Path, *, is_zip: bool) -> set[str]:
    """The keys of the first few chats, which tell whose export this is."""
    keys: set[str] = set()
    try:
        for _, chat in islice(chats(path, lambda _: None), _FIRST_CHATS):
            keys |= mapping(chat).keys()
    except EverlogError:  # Whichever reader takes the file names the damage, but none would take such a ZIP.
        if not keys and is_zip:
            raise
    return keys


def chats(path: Path, progress: Progress) -> Iterator[tuple[str, Any]]:
    """Each chat, with its place. Nothing after a fault in the JSON itself can be read, except in another member."""
    faults = []
    with opened(path) as file:
        for name, open_member in _members(file, path):
            numbers = count(1)
            try:
                for chat in _array(open_member()):
                    yield f"{name}chat {next(numbers)}", chat
                    progress(file.tell())
            except _ZIP_DAMAGE as error:
                cause = "not UTF-8" if isinstance(error, UnicodeError) else error
                faults.append(f"{name}chat {next(numbers)} ({cause})")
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
    return [(f"{name}, ", partial(archive.open, name)) for name in sorted(filter(_MEMBER.search, archive.namelist()))]


def _array(file: IO[bytes]) -> Iterator[Any]:
    """The array's values. One that does not parse is tried again with twice the text, until the file ends."""
    decode, parse = codecs.getincrementaldecoder("utf-8-sig")().decode, json.JSONDecoder().raw_decode
    text = decode(file.read(_CHUNK_BYTES))
    if not (start := _START.match(text)):
        raise ValueError("not a JSON array")
    end = start.end()
    while not text.startswith("]", begin := gap.end() if (gap := _NEXT.match(text, end)) else end):
        try:
            value, end = parse(text, begin)
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated") or len(text) - error.pos < 20
            if len(text) - begin > MAX_JSON_BYTES:
                raise ValueError(f"over the limit of {MAX_JSON_BYTES >> 20} MB") from None
            if not is_cut or not (more := file.read(max(_CHUNK_BYTES, len(text) - begin))):
                raise ValueError("cut short" if is_cut else "not valid JSON") from None
            text, end = text[begin:] + decode(more), 0
        else:
            yield value
