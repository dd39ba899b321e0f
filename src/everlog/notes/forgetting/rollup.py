"""Rolls old journal files into weekly digests, and brings archived files back."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import count

from everlog.core.errors import EverlogError
from everlog.core.escaping import one_line
from everlog.core.masking import mask
from everlog.core.records import Document, Json
from everlog.core.times import local_day, to_minute
from everlog.core.visibility import Reader
from everlog.notes import journal, locations
from everlog.notes.documents import read_page, retrying
from everlog.notes.entries import section_entry
from everlog.notes.forgetting.decay import PROTECTED_TAGS
from everlog.notes.forgetting.weighing import digest_line, kept_indices
from everlog.notes.links import file_of
from everlog.notes.markdown.bullets import checked_text, write_bullet
from everlog.notes.markdown.frontmatter import front_matter_end
from everlog.notes.markdown.page import Page, Section
from everlog.notes.note import Summarise
from everlog.store import ARCHIVE, Store

_PROTECTED = re.compile(rf"\b(?:{'|'.join(sorted(PROTECTED_TAGS))})\b", re.I)


def due_weeks(
    store: Store, now: datetime, keep: timedelta, restored: Mapping[str, datetime], *, ours_only: bool
) -> Iterator[tuple[str, list[Page]]]:
    """Each digest's path, with the journal files that go into it. A week is rolled once all of it is old."""
    limit = local_day(now - keep)
    weeks: dict[str, list[str]] = {}
    for path in sorted(store.documents(locations.JOURNAL)) if keep else ():
        day = locations.day_of(path)
        if day and day + timedelta(days=6 - day.weekday()) < limit and now - restored.get(path, now - keep) >= keep:
            weeks.setdefault(locations.digest_path(day), []).append(path)
    for digest, paths in weeks.items():
        pages = [page for path in paths if (page := read_page(store, path)) and _may_roll(page, ours_only)]
        if pages:
            yield digest, pages


def summary(pages: Sequence[Page], summarise: Summarise) -> str:
    """A bullet with the model's summary. The model sees only what a private reader with no agent may see."""
    entries = [section_entry(page, each) for page in pages for each in page.sections if each.is_visible(Reader())]
    lines = [f"[{e.ref}, {e.origin}] {one_line(mask(e.text), journal.MAX_ENTRY)}" for e in entries if e.text]
    text = summarise("\n".join(lines)) if lines else None
    if not text:
        return ""
    fields = {"at": max(entry.at for entry in entries), "origin": "agent", "privacy": "private"}
    return _dated_bullet(checked_text(text, "weekly summary", journal.MAX_ENTRY), fields)


def roll(store: Store, page: Page, digest: str, extra: str) -> str:
    """Archive a journal file and add to its digest. Return its ref. Each step is safe to repeat after a crash."""
    data, day = page.document.data, locations.day_of(page.path) or date.min
    with store.lock("journal"):
        for path in (page.path if part == 1 else locations.journal_path(day, part) for part in count(1)):
            earlier = store.document(ARCHIVE + path)
            if (earlier is None or earlier.data == data) and (path == page.path or not store.stamp(path)):
                break
        store.write(ARCHIVE + path, data, expected=earlier.data if earlier else None)
        retrying(lambda: _put_in_digest(store, digest, path, "".join(_excerpts(page, path)) + extra))
        store.write(page.path, None, expected=data)
    return path


def unarchive(store: Store, archived: Document) -> None:
    path = archived.path.removeprefix(ARCHIVE)
    with store.lock("journal"):
        if store.stamp(path):
            raise EverlogError(f"There is a newer {path}. Move it aside, or read the old one at {archived.path}.")
        store.write(path, archived.data, expected=None)
        if day := locations.day_of(path):
            retrying(lambda: _put_in_digest(store, locations.digest_path(day), path, None))
        store.write(archived.path, None, expected=archived.data)


def _may_roll(page: Page, ours_only: bool) -> bool:
    if _PROTECTED.search("".join(page.lines[: front_matter_end(page.lines)])):
        return False
    return not ours_only or all(section.is_bullet or section.is_bare_heading for section in page.sections)


def _excerpts(page: Page, path: str) -> Iterator[str]:
    """Protected entries whole, and the gist of the others that are kept."""
    sections = [section for section in page.sections if section.text and not section.is_bare_heading]
    lines = [digest_line(mask(each.text), by_user=each.fields.get("origin") == "user") for each in sections]
    kept = kept_indices(lines)
    for at, section in enumerate(sections):
        if at in kept or _is_protected(section):
            entry = section_entry(page, section)
            fields = section.fields | {"at": entry.at, "origin": entry.origin, "privacy": entry.privacy}
            words = mask(section.text) if _is_protected(section) else lines[at].text
            yield _dated_bullet(words, fields | {"source": section.ref(path)})


def _is_protected(section: Section) -> bool:
    return not PROTECTED_TAGS.isdisjoint(section.tags)


def _dated_bullet(text: str, fields: Json) -> str:
    return write_bullet(f"{to_minute(fields['at'])} {text}", fields)


def _put_in_digest(store: Store, digest: str, source: str, bullets: str | None) -> None:
    """Put `bullets` in place of what the digest has from the file `source`. With None, a model's summary goes too."""
    old = kept = store.document(digest)
    if old:
        page = Page(old)
        stale = {
            number
            for section in page.sections
            if file_of(section.fields.get("source", "")) == source
            or (bullets is None and section.is_bullet and "source" not in section.fields)
            for number in range(section.start, section.end)
        }
        kept = old.with_text("".join(line for number, line in enumerate(page.lines) if number not in stale))
    if old or bullets:
        title = "Week " + digest.removeprefix(locations.DIGESTS).removesuffix(".md")
        store.write(digest, journal.appended(kept, title, bullets or ""), expected=old.data if old else None)
