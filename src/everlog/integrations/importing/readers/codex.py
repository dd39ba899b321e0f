"""Parses Codex's transcripts, which it calls rollouts."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path
from typing import Self

from everlog.core.records import Json, Origin
from everlog.formats.content import mapping, string, without
from everlog.integrations.importing.parser import INJECTED, LineParser, Original, Undo, texts, without_injections
from everlog.integrations.importing.reading import FileReport, json_lines, json_lines_with, modified, time_of
from everlog.log.events import Message
from everlog.log.speakers import host_origin

_LABELS = "internal_chat_message_metadata_passthrough"
_TIME_TO_COPY = timedelta(seconds=2)
"""A fork's copied lines all get the time of the fork, give or take the time that writing them took."""


class Codex(LineParser):
    HOST = "codex"
    FORMAT = "responses"
    OPENING_LINES = 100
    _has_bare_items = False
    """The first versions wrote items with nothing around them, and no times."""
    _forked_from = ""
    _copy_ends: datetime | None = None
    """In a fork, while its copy of the other session may still be going on."""

    @classmethod
    def opened_by(cls, line: Json, path: Path) -> Self | None:
        is_bare = line.keys() >= {"id", "timestamp"} and line.keys() <= {"id", "timestamp", "instructions", "git"}
        meta = line if is_bare else mapping(line.get("payload")) if line.get("type") == "session_meta" else {}
        if not string(meta.get("id")):
            return None
        source = mapping(meta.get("source"))
        parent = mapping(mapping(source.get("subagent")).get("thread_spawn")).get("parent_thread_id")
        parser = cls(path, meta["id"], string(meta.get("cwd")), string(parent))
        parser.at = time_of(meta.get("timestamp")) or parser.at
        parser.remote = string(mapping(meta.get("git")).get("repository_url"))
        parser.details["branch"] = string(mapping(meta.get("git")).get("branch"))
        parser._has_bare_items, parser.is_subagent = is_bare, "subagent" in source
        if meta.get("forked_from_id") and not meta.get("history_base"):  # With a base, it refers and does not copy.
            parser._forked_from = string(meta["forked_from_id"])
            parser._copy_ends = (time_of(line.get("timestamp")) or parser.at) + _TIME_TO_COPY
        return parser

    def read(self, line: Json) -> list[Message | Undo] | str:
        kind, at = string(line.get("type")), time_of(line.get("timestamp")) or self.at
        is_bare = self._has_bare_items and kind and "payload" not in line
        item = line if is_bare else mapping(line.get("payload"))
        if self._copy_ends and (at > self._copy_ends or self._is_own_turn(item)):
            self._copy_ends = None
        if item.get("type") == "thread_name_updated" and item.get("thread_id", self.session) == self.session:
            self.details["title"] = string(item.get("thread_name"))
        if undo := self._undo(kind, item, at):
            return [undo]
        if not is_bare and kind != "response_item":
            return f"{kind[:40] or 'untyped'} ({'a copy or a notice' if kind == 'event_msg' else 'not a message'})"
        if item.get("type") == "ghost_snapshot":  # A git commit that Codex keeps for undo.
            return "ghost_snapshot (not a message)"
        kept = without_injections(without(item, _LABELS))
        if kept is None:
            return INJECTED
        # Only some items have ids. The time is the one thing that all have, and that survives a rewrite.
        source = self.numbered(string(line.get("timestamp")) or "item")
        if self._copy_ends:
            self.originals[source] = Original(self._forked_from, None)
        return [self.event(kept, source, line.get("timestamp"), self._origin(item))]

    def details_elsewhere(self) -> dict[str, str]:
        """Codex lists the threads' names in one file beside its folder of rollouts, where the last line counts."""
        folders = (each for each in self.path.absolute().parents[:4] if each.name in ("sessions", "archived_sessions"))
        index = next((folder.parent / "session_index.jsonl" for folder in folders), None)
        if not (index and index.is_file()) or (self.source and modified(index) < self.at):
            return {}
        lines = map(mapping, json_lines_with(index, self.session.encode()))
        names = [string(line.get("thread_name")) for line in lines if line.get("id") == self.session]
        return {"name": names[-1]} if names else {}

    def _is_own_turn(self, item: Json) -> bool:
        """Turns and sessions have version 7 UUIDs, which sort by time. A copied turn is older than the fork."""
        turn = string(item.get("turn_id") or mapping(item.get(_LABELS)).get("turn_id"))
        return turn[14:15] == self.session[14:15] == "7" and turn > self.session

    def _origin(self, item: Json) -> Origin | None:
        """Who really speaks in an item that has the user's role. None leaves it to the message."""
        if item.get("role") != "user":
            return None
        labels = mapping(item.get(_LABELS)).get("content_item_kinds")
        if isinstance(labels, list) and labels and "unknown" not in labels:
            origin: Origin | None = None if any(string(label).startswith("user.") for label in labels) else "system"
        else:
            origin = host_origin(texts(item))
        return origin or ("agent" if self.is_subagent and not self._copy_ends else None)

    def _undo(self, kind: str, payload: Json, at: datetime) -> Undo | None:
        """Older versions log how many turns were rolled back. Newer ones go on in a new file, from a base."""
        turns = payload.get("num_turns")
        if kind == "event_msg" and payload.get("type") == "thread_rolled_back" and isinstance(turns, int):
            return Undo(at, lambda live: _earliest(islice((m for m in live if m.is_prompt), min(max(turns, 0), 2**31))))
        if kind == "session_meta" and (since := self._reverted_from(mapping(payload.get("history_base")))):
            return Undo(at, lambda live: _earliest(takewhile(lambda message: since <= message.at <= at, live)))
        return None

    def _reverted_from(self, base: Json) -> datetime | None:
        """The time of the first line that the base's file has beyond the part that this file continues."""
        name, offset = string(base.get("thread_id")), base.get("end_byte_offset")
        if not name.replace("-", "").isalnum() or not isinstance(offset, int) or not 0 <= offset < 2**62:
            return None
        folder = self.path.parent
        dated = folder.parents[2].glob("*/*/*/") if folder.name.isdecimal() and len(folder.parents) > 2 else [folder]
        for path in (path for day in dated for path in day.glob(f"*{name}.jsonl*")):
            if self.session in path.name:  # Otherwise this is a fork, and the base goes on by itself.
                line = next(json_lines(path, FileReport(""), offset), None)
                return line and time_of(mapping(line.value).get("timestamp"))
        return None


def _earliest(messages: Iterator[Message]) -> Message | None:
    return min(messages, key=lambda message: message.number, default=None)
