"""Hides recognised secrets in text."""


def mask(text: str) -> str:
    """`text` with `[secret]` in place of each secret. Line breaks stay, and masking it again changes nothing."""
    from everlog.masking.scan import masked  # Imported late: many hooks mask nothing, and cannot spare the import.

    return masked(text)
