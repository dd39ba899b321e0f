"""Hides recognised secrets in text."""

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
