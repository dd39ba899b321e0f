"""Finds and removes a text however it was stored: escaped, wrapped, masked, clipped, in base64 or hex, or in pieces."""

import base64
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from everlog.core.errors import EverlogError
from everlog.core.masking import mask
from everlog.core.masking.rules import MARK as MASKED
from everlog.core.records import ERASED
from everlog.core.words import STOP_WORDS
from everlog.upkeep.erasing.patterns import DISTINCTIVE_BYTES, compiled, in_base64, in_hex, literal, spelled, utf8

MAX_CHARACTERS, MAX_LINES = 5_000, 200
"""Room for a private key. The pattern for a much longer text is more than RE2 compiles."""
_MIN_BYTES = 3
_MIN_CLIPPED = 12
"""Characters of the text that must stand beside an ellipsis to count as a clipped copy."""
_PREFILTER_WORDS, _PREFILTER_CHARACTERS = 3, 24
_FILE_ENCODINGS = ("utf-16-le", "utf-16-be", "utf-32-le", "cp1252", "cp1251", "shift_jis", "gb18030", "big5", "euc_kr")

_SECRET_LABEL = re.compile("pass|pwd|token|key|secret|api|auth|bearer|begin|end$|private|rsa|openssh|密码")
_ATTACHMENT = ';base64,|"base64|file_data'
_ELLIPSIS = re.compile(rb"\[?(?:\xe2\x80\xa6|\\+u2026|\.\.\.)\]?")
_BASE64 = re.compile(rb"(?:(?:[\w+/-]{40,}+\r?\n[ \t]*+)++[\w+/-]*+|[\w+/-]{8,}+)={0,2}")
_JSON_STRING = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)(\s*:)?')
_NESTING = 4
"""How many levels of JSON inside JSON strings are searched for a text in pieces."""


class Phrase:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or len(utf8(text.strip())) < _MIN_BYTES:
            raise EverlogError(f"The text to erase is too short. Give at least {_MIN_BYTES} characters, or a ref.")
        if len(text) > MAX_CHARACTERS:
            raise EverlogError(f"The text to erase is over {MAX_CHARACTERS:,} characters. Erase its ref instead.")
        if len(text.strip().splitlines()) > MAX_LINES:
            raise EverlogError(f"The text to erase is over {MAX_LINES} lines. Erase it in parts, or by its ref.")
        self.text = text.strip()
        self.has_gaps = len(self.text.split()) > 1
        self.is_distinctive = len(utf8(self.text)) >= DISTINCTIVE_BYTES
        self.forms = _forms(self.text)
        self._patterns = [compiled(_pattern(form, is_given=form == self.text)) for form in self.forms]
        self._patterns += [compiled(in_hex(self.text))] if self.is_distinctive else []
        if self.is_in(ERASED):
            raise EverlogError(f"That text is part of {ERASED}, which would replace it. Give more of it, or a ref.")

    def may_be_in(self, data: bytes) -> bool:
        """A quick test of raw bytes, with no false negatives. If it holds for a part of `data`, it holds for all."""
        return all(word.search(data) for word in self._word_patterns) or bool(self._partial_pattern.search(data))

    def is_in(self, text: str | bytes) -> bool:
        """Whether `removed` would change `text`."""
        return any(self._spans(text if isinstance(text, bytes) else utf8(text)))

    def removed(self, text: str) -> str:
        """`text` with `[erased]` in place of each copy."""
        data, pieces, done = utf8(text), [], 0
        for start, end in sorted(self._spans(data)):
            pieces += [data[done:start], ERASED.encode()] if start >= done else []
            done = max(done, end)
        return b"".join([*pieces, data[done:]]).decode("utf-8", "surrogatepass")

    def is_split_in(self, text: str, depth: int = _NESTING) -> bool:
        """Whether the JSON strings under one key add up to a copy, as content blocks and streamed deltas do."""
        by_key: dict[str, list[str]] = {}
        for key, string in json_strings(text) if depth else ():
            by_key.setdefault(key, []).append(string)
        for key, strings in by_key.items():
            rest = list(map(self.removed, strings)) if key and len(strings) > 1 else []
            if self.is_in("".join(rest)) or self.is_in("\n".join(rest)):
                return True
            if self.is_split_in("\n".join(strings), depth - 1):
                return True
        return False

    def starts_at_end_of(self, text: str) -> bool:
        """Whether `text` ends in the start of the phrase, which the next message may go on with."""
        whole, end = _squeezed(utf8(self.text)), _squeezed(utf8(text[-2 * len(self.text) :]))
        return self.is_distinctive and any(end.endswith(whole[:size]) for size in range(_MIN_BYTES, len(whole)))

    def is_in_file(self, data: bytes) -> bool:
        """For bytes of any origin, which need not be UTF-8."""
        if any(encoded in data for encoded in self._encoded):
            return True
        return self.may_be_in(data) and (self.is_in(data) or self.is_split_in(data.decode("utf-8", "replace")))

    def _spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        for pattern in self._patterns:
            yield from (found.span() for found in pattern.finditer(data))
        if self._base64_pattern.search(data):
            yield from (found.span() for found in _BASE64.finditer(data) if self._is_in_base64(found[0]))
        if len(self.text) > _MIN_CLIPPED and _ELLIPSIS.search(data):
            yield from self._clipped_spans(data)

    def _is_in_base64(self, run: bytes) -> bool:
        run = b"".join(run.split())
        for start in {0, len(run) % 4}:  # The run may begin with the end of a word or a path.
            with suppress(ValueError):
                data = base64.urlsafe_b64decode(run[start:] + b"==")
                if any(pattern.search(data) for pattern in self._patterns):
                    return self.is_distinctive or bool(data.decode())  # A short text counts only in other text.
        return False

    def _clipped_spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        """The text's start before an ellipsis, and its end after one."""
        wholes, reach = [_squeezed(utf8(form)) for form in self.forms], 2 * len(utf8(self.text))
        head, tail = self._ends
        for found in head.finditer(data):
            dots = _ELLIPSIS.search(data, found.end(), found.end() + reach)
            if dots and any(whole.startswith(_squeezed(data[found.start() : dots.start()])) for whole in wholes):
                yield found.start(), dots.start()
        for found in tail.finditer(data):
            for dots in _ELLIPSIS.finditer(data, max(0, found.start() - reach), found.start()):
                if any(whole.endswith(_squeezed(data[dots.end() : found.end()])) for whole in wholes):
                    yield dots.end(), found.end()

    @cached_property
    def _ends(self) -> tuple[Any, Any]:
        heads = {spelled(form[:_MIN_CLIPPED].strip()) for form in self.forms}
        tails = {spelled(form[-_MIN_CLIPPED:].strip()) for form in self.forms}
        return compiled("|".join(heads)), compiled("|".join(tails))

    @cached_property
    def _words(self) -> list[str]:
        """A few words that every whole copy has, starting with the one that is likely to be rarest."""
        in_every_form = set.intersection(*(set(form.replace(MASKED, " ").split()) for form in self.forms))
        words = filter(None, {word.rstrip(":")[:_PREFILTER_CHARACTERS] for word in in_every_form})
        return sorted(words, key=lambda word: (word.isalpha(), -len(word), word))[:_PREFILTER_WORDS]

    @cached_property
    def _word_patterns(self) -> list[Any]:
        """A word may also be cut by the end of a JSON string, or by a bullet's comment."""
        cut = r'\\*".*"| <!--.*>'
        return [compiled(f"{spelled(word, or_between=cut)}|{in_base64(word)}") for word in self._words]

    @cached_property
    def _base64_pattern(self) -> Any:
        """For where base64 is worth decoding. An attachment always is, as it may hold any spelling."""
        return compiled(f"{in_base64(self._words[0])}|{_ATTACHMENT}|^[\\w+/-]{{64}}" if self._words else "")

    @cached_property
    def _partial_pattern(self) -> Any:
        """For what shows no whole word: an attachment, hex, a clipped copy, or a string that ends in its start."""
        patterns = [_ATTACHMENT]
        if self.is_distinctive:
            start = self.text[:_PREFILTER_CHARACTERS]
            endings = (literal(start[:size]) for size in range(_MIN_BYTES, len(start) + 1))
            patterns += [rf'(?i:{"|".join(endings)})(?: |\\n)*"[,}}]', f"(?i:{literal(start)})", in_hex(start)]
        if len(self.text) > _MIN_CLIPPED:
            (head, tail), dots = (end.pattern.decode() for end in self._ends), _ELLIPSIS.pattern.decode()
            patterns += [rf"(?:{head})[^\n]*{dots}", rf"{dots}[^\n]*(?:{tail})"]
        return compiled("|".join(patterns))

    @cached_property
    def _encoded(self) -> set[bytes]:
        """The text in other encodings. The patterns find ASCII in all of them, as they skip NUL bytes."""
        found = set()
        for form in (*self.forms, self.text.lower(), self.text.upper()):
            for encoding in _FILE_ENCODINGS:
                with suppress(UnicodeError):
                    found |= {lines.encode(encoding) for lines in (form, form.replace("\n", "\r\n"))}
        return found - {self.text.encode("ascii", "ignore")}


def json_strings(text: str) -> Iterator[tuple[str, str]]:
    """Each JSON string in `text`, decoded, with the key that it stands under. A key itself stands under ""."""
    key = " "
    for found in _JSON_STRING.finditer(text):
        with suppress(ValueError):
            string = json.loads(found[1])
            yield "" if found[2] else key, string
            key = string if found[2] else key


def _forms(text: str) -> list[str]:
    """`text` as given, composed, masked, and masked where it begins with a password whose label it lacks."""
    label = "my password is "
    forms = (mask(text), mask(label + mask(text)).removeprefix(label))
    return list(dict.fromkeys([text, unicodedata.normalize("NFC", text), *filter(_has_own_words, forms)]))


def _has_own_words(masked: str) -> bool:
    """False for "my password is [secret]", which is what any other password becomes too."""
    words = re.findall(r"[^\W_]{2,}", masked.replace(MASKED, " ").casefold())
    return any(word not in STOP_WORDS and not _SECRET_LABEL.match(word) for word in words)


def _pattern(form: str, *, is_given: bool) -> str:
    """A text that was copied from a search result has `[secret]` where the log has the secret itself."""
    if not (is_given and MASKED in form and _has_own_words(form)):
        return spelled(form)
    return rf'(?:{spelled(MASKED)}|[^\s"\\]+)'.join(map(spelled, form.split(MASKED)))


def _squeezed(data: bytes) -> str:
    """In one case, and without spacing, quotation marks or the backslashes of JSON."""
    return re.sub(r'\\+[nrt]?|[\s"]', "", data.decode("utf-8", "ignore").casefold())
