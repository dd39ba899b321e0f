"""Codex's transcripts, which it calls rollouts."""

from datetime import datetime
from typing import Self

from everlog.core.records import Json, Origin
from everlog.formats.content import mapping, string
from everlog.integrations.importing.parser import OUR_OWN, TranscriptParser, is_from_host, without_injections
from everlog.integrations.importing.reading import time_of
from everlog.log.events import (
    Message,
)

_LABELS = "internal_chat_message_metadata_passthrough"
_OPENINGS = r"<(?:user_instructions|user_action|skill)>(?:\n|\Z)|# AGENTS\.md instructions"
"""How Codex's own texts begin, where the tag is too ordinary to be taken for a host's in any other session."""


class Codex(TranscriptParser):
    HOST = "codex"
    FORMAT = "responses"
    _has_bare_items = False
    """The first versions wrote items with nothing around them, and no times."""
    _is_briefed_by_agent = False

    @classmethod
    def opened_by(cls, line: Json, fallback: datetime) -> Self | None:
        is_bare = line.keys() >= {"id", "timestamp"} and line.keys() <= {"id", "timestamp", "instructions", "git"}
        meta = line if is_bare else mapping(line.get("payload")) if line.get("type") == "session_meta" else {}
        if not string(meta.get("id")):
            return None
        reader = cls(meta["id"], string(meta.get("cwd")), time_of(meta.get("timestamp")) or fallback)
        reader._has_bare_items = is_bare
        # A subagent that was forked starts with a copy of what the user said, and nothing marks the copy's end.
        reader._is_briefed_by_agent = "subagent" in mapping(meta.get("source")) and not meta.get("forked_from_id")
        return reader

    def read(self, line: Json) -> list[Message] | str:
        kind = string(line.get("type"))
        is_bare = self._has_bare_items and kind and "payload" not in line
        item = line if is_bare else mapping(line.get("payload"))
        if not is_bare and kind != "response_item":
            return f"{kind[:40] or 'untyped'} ({'a copy or a notice' if kind == 'event_msg' else 'not a message'})"
        if item.get("type") == "ghost_snapshot":  # A git commit that Codex keeps for undo.
            return "ghost_snapshot (not a message)"
        kept = without_injections({key: value for key, value in item.items() if key != _LABELS})
        if kept is None:
            return OUR_OWN
        # Only some items have ids. The time is the one thing that all have, and that survives a rewrite.
        source = self.numbered(string(line.get("timestamp")) or "item")
        return [self.event(kept, source, line.get("timestamp"), self._origin(item))]

    def _origin(self, item: Json) -> Origin | None:
        """Who really speaks in an item that has the user's role. None leaves it to the message."""
        if item.get("role") != "user":
            return None
        labels = mapping(item.get(_LABELS)).get("content_item_kinds")
        if isinstance(labels, list) and labels and "unknown" not in labels:
            is_notice = not any(string(label).startswith("user.") for label in labels)
        else:
            is_notice = is_from_host(item, _OPENINGS)
        return "system" if is_notice else "agent" if self._is_briefed_by_agent else None
