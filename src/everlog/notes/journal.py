"""The journal: an append-only Markdown file for each day."""

import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import count, takewhile
from typing import Literal, NamedTuple

from everlog.core.errors import EverlogError
from everlog.core.escaping import encodable, one_line
from everlog.core.masking import mask
from everlog.core.records import Document, Entry, Json, Origin, Privacy
from everlog.core.times import local, local_day
from everlog.core.visibility import Reader, strictest
from everlog.notes import locations
from everlog.notes.documents import read_page, readable, retrying
from everlog.notes.entries import section_entry
from everlog.notes.markdown.bullets import MARK, checked_text, write_bullet
from everlog.notes.markdown.lines import line_ending
from everlog.store import ARCHIVE, SESSIONS, Store

MAX_ENTRY = 20_000
_MAX_FLUSHED = 500
"""Characters of a flushed line. Its ref leads to the rest."""
_PART_BYTES = 256 * 2**10
"""A day's file is written whole, so a busy day goes on in a new part and an append stays cheap."""


JournalKind = Literal["asked", "said", "proposed", "decided", "concluded", "changed", "failed", "left open"]


class JournalLine(NamedTuple):
    """Text that is copied from a session's log before a compaction drops it from the window."""

    kind: JournalKind
    text: str
    ref: str
    """Of one message, or of the range that it sums up."""
    origin: Origin

    def __str__(self) -> str:
        return f"{self.kind} ({self.ref}): {self.text}"


def append(
    store: Store, text: str, reader: Reader, origin: Origin, at: datetime, key: str | None, generation: int | None
) -> str | None:
    """Add an entry in someone's own words. Return its ref, or None if `key` was used before."""
    if reader.audience == "shared" and reader.session is None:
        raise EverlogError("A shared audience can write to the journal only from a session. Open one first.")
    privacy = strictest(reader.audience, "private")
    unique_key = key and f"{reader.session or ''}:{key}"
    fields = {"at": at, "origin": origin, "privacy": privacy, "key": unique_key} | _owner_fields(reader)
    bullet = _entry_bullet(checked_text(text, "journal entry", MAX_ENTRY), fields)

    def new_bullets(recent: str) -> str:
        is_repeat = unique_key and _as_json("key", unique_key) in recent
        return "" if is_repeat or _was_erased(store, reader, generation) else bullet

    return _add(store, at, new_bullets)


def flush(
    store: Store,
    lines: Sequence[JournalLine],
    reader: Reader,
    privacy: Privacy,
    at: datetime,
    key: str,
    generation: int | None,
) -> str | None:
    """Add the lines that are not there yet, unless this flush was made before. Return their ref."""
    fields = {"at": at, "privacy": privacy, "flush": f"{reader.session}:{key}"} | _owner_fields(reader)
    bullets = dict.fromkeys(
        _entry_bullet(
            f"{kind} ({ref}): {words}", fields | {"origin": origin, "source": re.sub(r"#\d+-(?=\d+$)", "#", ref)}
        )
        for kind, text, ref, origin in lines
        if (words := one_line(mask(encodable(text[: _MAX_FLUSHED * 20])), _MAX_FLUSHED))
    )

    def new_bullets(recent: str) -> str:
        if _as_json("flush", fields["flush"]) in recent or _was_erased(store, reader, generation):
            return ""
        # The flush at 90% of the window and the one at the compaction may cover the same messages.
        return "".join(bullet for bullet in bullets if _text_of(bullet) not in recent)

    return _add(store, at, new_bullets) if bullets else None


def entries_of(store: Store, days: Collection[date], reader: Reader, *, latest: int = sys.maxsize) -> list[Entry]:
    """The `latest` entries of some days as they were written, and of the reader's project only if it has one.

    One that everlog did not write has the speaker `editor`. Its time and origin are only assumed.
    """
    listed = [*store.documents(locations.JOURNAL), *store.documents(ARCHIVE + locations.JOURNAL)]
    dated = [(day, len(path), path) for path in listed if (day := locations.day_of(path.removeprefix(ARCHIVE)))]
    found: list[Entry] = []
    for *_, path in sorted((each for each in dated if each[0] in days), reverse=True):
        if len(found) < latest and (page := read_page(store, path)):
            sections = (each for each in page.sections if each.is_visible(reader) and not each.is_bare_heading)
            seen = (replace(section_entry(page, each), speaker=None if each.fields else "editor") for each in sections)
            found[:0] = (entry for entry in seen if entry.project is None or reader.project in (None, entry.project))
    return [replace(entry, text=reader.shown(entry.text)) for entry in found[-latest:]]


def appended(document: Document | None, title: str, bullets: str) -> bytes:
    """The bytes of a file, new or old, with `bullets` at its end."""
    if document is None:
        return f"# {title}\n\n{bullets}".encode()
    text = document.text
    gap = "\n" if text and not text.endswith("\n") else ""
    return document.data + (gap + bullets).replace("\n", line_ending(text)).encode()


def _add(store: Store, at: datetime, new_bullets: Callable[[str], str]) -> str | None:
    """Append the result of `new_bullets`, which is given the latest text of that day and of the day before."""
    day = local_day(at)

    def attempt() -> str | None:
        today = _parts(store, day)
        recent = {path: readable(store, path) for path in _parts(store, day - timedelta(days=1))[-2:] + today[-2:]}
        bullets = new_bullets("\n".join(document.text for document in recent.values() if document))
        if not bullets:
            return None
        document = recent[today[-1]] if today else None
        if document and (len(document.data) >= _PART_BYTES or document.path != store.resolve(document.path)):
            document = None  # The part is full or is a link, so the day goes on in the next one.
        path = document.path if document else locations.journal_path(day, len(today) + 1)
        if store.resolve(path) != path:
            raise EverlogError(f"{path} is a link to another file. The journal is written only to files of its own.")
        data = appended(document, str(day), bullets)
        store.write(path, data, expected=document.data if document else None)
        last = len(data.splitlines())
        first = last + 1 - bullets.count("\n")
        return f"{path}:{first}" + (f"-{last}" if last > first else "")

    with store.lock("journal"):
        return retrying(attempt)


def _entry_bullet(text: str, fields: Json) -> str:
    return write_bullet(f"{local(fields['at']):%H:%M} {text}", fields)


def _parts(store: Store, day: date) -> list[str]:
    """The paths that everlog has used for a day, archived or not."""
    paths = (locations.journal_path(day, part) for part in count(1))
    return list(takewhile(lambda path: store.stamp(path) or store.stamp(ARCHIVE + path), paths))


def _was_erased(store: Store, reader: Reader, generation: int | None) -> bool:
    """Whether an erase has rewritten the session's log since `generation`. Call it under the journal's lock."""
    return generation is not None and store.head(f"{SESSIONS}{reader.session}").generation != generation


def _owner_fields(reader: Reader) -> Json:
    return {"session": reader.session, "project": reader.project, "agent": reader.agent}


def _as_json(name: str, value: object) -> str:
    """A field as a comment spells it, so that it can be looked for without parsing the file."""
    return write_bullet("", {name: value}).partition("{")[2].rpartition("}")[0]


def _text_of(bullet: str) -> str:
    """From after the time to the opening of the comment, so that it matches a whole entry only."""
    return bullet[len("- 00:00") : bullet.index(MARK) + len(MARK)]
