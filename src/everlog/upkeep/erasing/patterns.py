"""Builds the RE2 patterns, over UTF-8 bytes, that match a text however it is escaped, cased or wrapped."""

import base64
import re
import unicodedata
from functools import cache, lru_cache
from html.entities import html5
from typing import Any

import re2

DISTINCTIVE_BYTES = 8
"""A shorter text turns up by chance in base64, or across a line break, so it is not looked for there."""
_LONG_CHARACTERS, _LINE_CHARACTERS = 400, 6
"""A longer text gets a simpler pattern, to stay within what RE2 compiles. A line break costs as much as six letters."""

_UNIT = re.compile(r"\s+|\\+|.", re.S)
_SHORT_ESCAPES = dict(zip("\b\f\n\r\t\0\x1b", "bfnrt0e", strict=True))
_RARE_SPACES = "\f\x85\xa0\u2009\u2028\u202f\u3000"
_INVISIBLE = "\0\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0f\ufeff"
_LOOK_ALIKES = ("'‘’", '"“”', "-‐‑–")
_FULL_WIDTH = 0xFEE0
"""The distance from an ASCII character to its full-width form."""
_MARGIN_MARKS = "→│>|+-#:.*/"
_MARKUP = r"[*`]|</?[a-zA-Z][a-zA-Z0-9]*(?: [^<>\n]*)?>"
_BASE64_SIGNS = {"+": r"(?:[+-]|%2[bB])", "/": r"(?:\\*/|_|%2[fF])"}


def compiled(pattern: str) -> Any:
    """RE2 keeps a search linear. It runs on bytes, so that damaged lines and lone surrogates pass."""
    options = re2.Options()
    options.encoding, options.max_mem, options.log_errors = re2.Options.Encoding.LATIN1, 2**28, False
    options.dot_nl = options.never_capture = True
    return re2.compile(pattern.encode(), options)


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def literal(text: str) -> str:
    return "".join(rf"\x{byte:02x}" for byte in utf8(text))


def spelled(text: str, *, or_between: str | None = None) -> str:
    """The pattern for `text`. `or_between` is a pattern for what else may stand between two of its characters."""
    is_long = len(text) + _LINE_CHARACTERS * len(text.splitlines()) > _LONG_CHARACTERS
    is_distinctive = len(utf8(text)) >= DISTINCTIVE_BYTES
    fillers = [r"(?:\r|\n|\\+[rn]) *"] if is_long else [_any_of(_INVISIBLE), _colour()]
    fillers += [_wrap(), _MARKUP] if (is_distinctive or or_between) and not is_long else []
    filler = _either(*fillers, *filter(None, [or_between]))
    pattern, follows_character = [], False
    for unit in _UNIT.findall(text):
        if unit.isspace():
            pattern.append(_gap(unit, r"\xc2\xa0|[+>#]" if is_long else _other_gaps(filler, is_distinctive)))
        else:
            pattern.append(f"{filler}*" * follows_character + _character(unit[0], is_long))
        follows_character = not unit.isspace()
    return "".join(pattern)


def in_base64(word: str) -> str:
    """The pattern for `word` inside base64, at each of the three places in a group of bytes where it can start."""
    found = set()
    for data in map(utf8, (word, word.lower(), word.upper(), word.title())):
        for shift in range(3):
            # The characters at both ends depend on the neighbouring bytes too.
            core = base64.b64encode(bytes(shift) + data).decode()[-(-shift * 4 // 3) : (shift + len(data)) * 4 // 3]
            found.add(r"(?:\s|\\+[rnt]|<!--[^>]*>)*".join(_BASE64_SIGNS.get(each, each) for each in core))
    return _either(*sorted(found))


def in_hex(text: str) -> str:
    """The pattern for the bytes of `text` in hexadecimal, run together or with a space or a colon between them."""
    return f"(?i:{'[ :]?'.join(f'{byte:02x}' for byte in utf8(text))})"


@lru_cache(maxsize=4096)
def _character(character: str, is_simple: bool) -> str:
    """One character in either case, composed or not, and in the forms that typography gives it."""
    if is_simple and character.isascii() and character.isalnum():
        return f"[{character.lower()}{character.upper()}]"
    forms = {character, character.lower(), character.upper(), character.casefold()}
    forms |= {unicodedata.normalize(form, each) for each in forms for form in ("NFD", "NFKC")}
    if not is_simple:
        forms |= {chr(ord(each) + _FULL_WIDTH) for each in forms if len(each) == 1 and "!" <= each <= "~"}
        forms |= {each for group in _LOOK_ALIKES if character in group for each in group}
    escaped = _json_escaped if is_simple and not character.isascii() else _escaped
    pattern = _either(*("".join(map(escaped, form)) for form in sorted(forms, key=lambda form: (-len(form), form))))
    # JSON doubles a backslash. SQL and CSV double a quote, and a shell writes '\''.
    return pattern + {"\\": "+", "'": "+?", '"': "+?"}.get(character, "")


def _gap(spaces: str, or_else: str) -> str:
    """Any spacing. Where the text has a line break, the next line may have a number, a file's name or a diff's mark."""
    blank = _either(_any_of(" \t\n\r" + spaces), _colour(), or_else)
    if "\n" not in spaces and "\r" not in spaces:
        return f"{blank}+"
    newline = _any_of("\r\n")
    margin = rf"{newline}(?:[\w./-]+[:-][0-9]+[:-])?(?:[0-9]*(?:{blank}|{_any_of(_MARGIN_MARKS)}))*"
    return f"{blank}*(?:{margin}|{blank})"


def _other_gaps(filler: str, is_distinctive: bool) -> str:
    """A form sends `+` for a space."""
    return _either(_any_of(_RARE_SPACES), filler, *[r"\+"] * is_distinctive)


@cache
def _wrap() -> str:
    """A line break that the text does not have, with a continuation mark before it and a margin after it."""
    return r"(?:[-=]|\\+)? *" + _any_of("\r\n") + r"(?:[ \t>|#/+]|\\+t|[0-9]+(?:\t|\\+t|\xe2\x86\x92))*"


@cache
def _colour() -> str:
    return _escaped("\x1b") + r"\[[0-9;]*[mK]"


def _any_of(characters: str) -> str:
    return _either(*map(_escaped, sorted(set(characters))))


def _json_escaped(character: str) -> str:
    """One code point as it is, or as JSON at any depth would write it."""
    halves = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    return _either("".join(rf"\\+u(?i:{half})" for half in halves), literal(character))


@lru_cache(maxsize=4096)
def _escaped(character: str) -> str:
    """One code point as it is, or as JSON, Python, a shell, a URL, HTML or an e-mail would write it."""
    data, point = utf8(character), ord(character)
    after_backslash = [f"(?i:U{point:08x})"]
    after_backslash += [r"\\+".join(f"x(?i:{byte:02x})" for byte in data), r"\\+".join(f"{b:03o}" for b in data)]
    after_backslash += [f"x(?i:{point:02x})"] * (0x80 <= point <= 0xFF)
    after_backslash += [literal(character)] * (character.isascii() and not character.isalnum())
    after_backslash += _SHORT_ESCAPES.get(character, "")
    entities = [f"#0*{point}", f"#(?i:x0*{point:x})", *_entity_names().get(character, ())]
    percent = "%(?:25)*" if character.isascii() else "(?:%(?:25)*|=)"
    return _either(
        rf"\\+{_either(*after_backslash)}",
        f"&(?:amp;)*{_either(*entities)};",
        "".join(f"{percent}(?i:{byte:02x})" for byte in data),
        _json_escaped(character),
    )


@cache
def _entity_names() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, character in html5.items():
        if name.endswith(";"):
            names.setdefault(character, []).append(name[:-1])
    return names


def _either(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"
