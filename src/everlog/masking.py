"""Hides recognised secrets in text."""

import re

_KEY = re.compile(r"\b(?:sk-[A-Za-z0-9_-]{20,300}|gh[pousr]_[A-Za-z0-9]{36}|AKIA[A-Z0-9]{16})")


def mask(text: str) -> str:
    return _KEY.sub("[secret]", text)
