"""Hides recognised secrets in text."""

import re
from typing import Any


def mask(text: str) -> str:
    """`text` with `[secret]` in place of each secret. Line breaks stay, and masking it again changes nothing."""
    from everlog.core.masking.scan import masked  # Imported late: many hooks mask nothing, and cannot spare the import.

    return masked(text)


def mask_data(value: Any, name: str = "") -> Any:
    """Plain data with each string masked beside its key, which is often all that marks it as a secret."""
    if isinstance(value, dict):
        return {mask(key): mask_data(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [mask_data(each, name) for each in value]
    if not isinstance(value, str):
        return value
    label = f'"{name}": "'
    masked = mask(f'{label}{value}"')
    return masked[len(label) : -1] if masked.startswith(label) and masked.endswith('"') else mask(value)


def unmasked(edited: str, original: str) -> str | None:
    """`edited`, a person's change to `mask(original)`, with each secret back in its place.

    None if it is unclear which secret a mark stands for, or if one would no longer be masked among its new words.
    """
    from difflib import SequenceMatcher

    from everlog.core.masking.rules import MARK

    shown, token = mask(original), re.compile(rf"{re.escape(MARK)}|\w+|.", re.S)
    found = re.fullmatch("(.+?)".join(map(re.escape, shown.split(MARK))), original, re.S)
    if found is None:
        return None
    secrets, old, new = iter(found.groups()), token.findall(shown), token.findall(edited)
    whole = [next(secrets) if each == MARK else each for each in old]
    result, placed = list(new), 0
    for start, at, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
        result[at : at + size] = whole[start : start + size]
        placed += old[start : start + size].count(MARK)
    return "".join(result) if placed == new.count(MARK) and mask("".join(result)) == edited else None
