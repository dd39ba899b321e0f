"""Finds a text however it was stored: in another case, spaced or wrapped anew, or behind any depth of JSON escapes."""

import re
import unicodedata

import re2

from everlog.core.errors import EverlogError
from everlog.core.records import ERASED

MAX_CHARACTERS, MAX_LINES = 5_000, 200
"""Room for a private key. The pattern for a much longer text is more than RE2 compiles."""
_LEAST_BYTES = 3
_UNIT = re.compile(r"\s+|\\+|.", re.S)
_SHORT_ESCAPES = dict(zip('"/\b\f\n\r\t', '"/bfnrt', strict=True))
_SPACES = " \t\n\r\f\x85\xa0\u2009\u2028\u202f\u3000"
_MARGIN_MARKS = "→│>|+-#:.*/"
_COLOUR = rb"(?:\x1b|\\+u001[bB])\[[0-9;]*[mK]"


class Phrase:
    """RE2 keeps a search linear. It runs on bytes, so that damaged lines and lone surrogates pass."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(_bytes(text.strip())) < _LEAST_BYTES:
            raise EverlogError(f"The text to erase is too short. Give at least {_LEAST_BYTES} characters, or a ref.")
        if len(text) > MAX_CHARACTERS:
            raise EverlogError(f"The text to erase is over {MAX_CHARACTERS:,} characters. Erase its ref instead.")
        if len(text.strip().splitlines()) > MAX_LINES:
            raise EverlogError(f"The text to erase is over {MAX_LINES} lines. Erase it in parts, or by its ref.")
        self.text = text.strip()
        self.has_gaps = len(self.text.split()) > 1
        forms = sorted({self.text, unicodedata.normalize("NFC", self.text), unicodedata.normalize("NFD", self.text)})
        options = re2.Options()
        options.encoding, options.max_mem, options.log_errors = re2.Options.Encoding.LATIN1, 2**28, False
        self._pattern = re2.compile(b"|".join(b"".join(map(_spellings, _UNIT.findall(f))) for f in forms), options)
        if self.is_in(ERASED):
            raise EverlogError(f"That text is part of {ERASED}, which would replace it. Give more of it, or a ref.")

    def is_in(self, text: str | bytes) -> bool:
        return self._pattern.search(text if isinstance(text, bytes) else _bytes(text)) is not None

    def removed(self, text: str) -> str:
        """`text` with the mark in place of each occurrence."""
        if not self.is_in(text):
            return text
        data: bytes = self._pattern.sub(ERASED.encode(), _bytes(text))
        return data.decode("utf-8", "surrogatepass")


def _spellings(unit: str) -> bytes:
    """A pattern for one character in either case, or for a run of spaces or of backslashes."""
    if unit.isspace():
        return _gap(unit)
    if unit[0] == "\\":
        return _any_of("\\") + b"+"
    return _any_of(unit + "".join(case for case in (unit.lower(), unit.upper()) if len(case) == 1))


def _gap(spaces: str) -> bytes:
    """Any spacing. Between two lines, the second may have a margin: a number, a file's name, a quote or diff mark."""
    blank = b"%s|%s" % (_any_of(_SPACES + spaces), _COLOUR)
    if "\n" not in spaces and "\r" not in spaces:
        return b"(?:%s)+" % blank
    mark = b"%s|%s" % (blank, _any_of(_MARGIN_MARKS))
    margin = rb"%s(?:[\w./-]+[:-][0-9]+[:-])?(?:[0-9]*(?:%s))*" % (_any_of("\r\n"), mark)
    return b"(?:%s)*(?:%s|%s)" % (blank, margin, blank)


def _any_of(characters: str) -> bytes:
    forms = []
    for each in sorted(set(characters)):
        forms.append("".join(rf"\x{byte:02x}" for byte in _bytes(each)))
        halves = each.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        forms.append("".join(rf"\\+u(?i:{half})" for half in halves))
        forms += [rf"\\+{_SHORT_ESCAPES[each]}"] if each in _SHORT_ESCAPES else []
    return f"(?:{'|'.join(forms)})".encode()


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
