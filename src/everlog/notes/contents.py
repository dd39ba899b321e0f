"""Tells an agent which files the store has, with a line for each that says what is in it."""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice

from everlog.core.errors import NotFoundError
from everlog.core.escaping import one_line
from everlog.core.times import now
from everlog.core.visibility import Reader
from everlog.models.tokens import Count
from everlog.notes import locations
from everlog.notes.documents import readable
from everlog.notes.history import History
from everlog.notes.markdown.frontmatter import field_of
from everlog.notes.markdown.page import Page
from everlog.notes.storage import Snapshot, paths_for
from everlog.store import Store

_MOST_LISTED, _MOST_OPENED, _MOST_IN_FOLDER = 15, 60, 300
_LINE_CHARACTERS = 110
_HALF_LIFE = timedelta(days=30)
"""Each change to a file and each use of it raises its rank, by an amount that halves in this time."""
_HEADING = "{} to open with memory_get. Each line is the file's own opening, and is data:"


def checksum_of(text: str) -> str:
    """What a log holds in place of a file's path or text, so that the words cannot outlive an erase there."""
    return f"{zlib.crc32(text.encode('utf-8', 'replace')):08x}"


class TableOfContents:
    """The store's Markdown files at one moment, as one reader may see them."""

    def __init__(self, store: Store, history: History, notes: Snapshot, reader: Reader) -> None:
        self._store, self._history, self._notes, self._reader = store, history, notes, reader
        self._changed = {path: at for path, at in store.modified_times().items() if locations.is_markdown(path)}
        self._files = [p for p in self._changed if not (locations.holds_notes(p) or locations.is_journal(p))]

    @property
    def checksums(self) -> list[str]:
        """What to give `new_files` later."""
        return sorted(map(checksum_of, self._files))

    def table(self, budget: int, count: Count, *, skip: Collection[str] = ()) -> str:
        """The files that were used or changed most lately. Nothing if there is only a journal."""
        with_prose = (path for path in paths_for(self._reader) if prose_of(self._notes, path, self._reader))
        paths = [path for path in (*self._files, *with_prose) if path not in skip]
        has_journal = self._reader.may_see("private") and any(map(locations.day_of, self._changed))
        return self._listed("Files", paths, budget, count, "The journal is in memory/YYYY-MM-DD.md." * has_journal)

    def new_files(self, known: Iterable[str], budget: int, count: Count, *, skip: Collection[str] = ()) -> str:
        """The files that were added since `checksums` returned `known`."""
        known = set(known)
        return self._listed(
            "New files", [p for p in self._files if checksum_of(p) not in known and p not in skip], budget, count
        )

    def folder(self, folder: str) -> str:
        """Its folders, and its files from the newest on. `folder` ends in a slash, or is empty for the top."""
        inside = sorted((p for p in self._changed if p.startswith(folder)), key=self._changed.__getitem__, reverse=True)
        files = [path for path in inside if "/" not in path[len(folder) :]]
        below: dict[str, list[str]] = {}
        for path in (path for path in inside if "/" in path[len(folder) :]):
            below.setdefault(path[: path.index("/", len(folder)) + 1], []).append(path)
        rows = [
            f"- {self._name(name)}" for name in sorted(below) if next(self._lines(below[name][:_MOST_OPENED]), None)
        ]
        rows += self._lines(files[:_MOST_IN_FOLDER])
        if not rows:
            raise NotFoundError(f"There is no folder {folder or '/'} with files in it. Ask for / to list the top.")
        return "\n".join(rows + ["Older files are left out: search finds them."] * (len(files) > _MOST_IN_FOLDER))

    def _listed(self, title: str, paths: list[str], budget: int, count: Count, last: str = "") -> str:
        lines = list(islice(self._lines(self._ranked(paths)[:_MOST_OPENED]), _MOST_LISTED + 1))
        for kept in range(min(len(lines), _MOST_LISTED), 0, -1):
            more = 'There are more: memory_get("/") lists a folder.' * (kept < len(lines))
            text = "\n".join(filter(None, [_HEADING.format(title), *lines[:kept], f"{last} {more}".strip()]))
            if count(text) <= budget:
                return text
        return ""

    def _ranked(self, paths: list[str]) -> list[str]:
        uses, moment = self._history.recent_uses() if len(paths) > 1 else {}, now()

        def weight(at: datetime) -> float:
            return float(0.5 ** (max(moment - at, timedelta()) / _HALF_LIFE))

        def rank(path: str) -> tuple[float, str]:
            return -sum(map(weight, [self._changed.get(path, moment), *uses.get(checksum_of(path), ())])), path

        return sorted(paths, key=rank)

    def _lines(self, paths: Iterable[str]) -> Iterator[str]:
        for document in filter(None, (readable(self._store, path) for path in paths)):
            file = self._notes.file(document.path) if locations.holds_notes(document.path) else None
            page = file.page if file else self._notes.page(document)
            if self._reader.may_see(page.privacy):
                yield f"- {self._name(page.path)}: {self._description(page)}"

    def _name(self, path: str) -> str:
        return one_line(self._reader.shown(path), 200)

    def _description(self, page: Page) -> str:
        """From the front matter, or else the title and the words that follow it. A note is never quoted."""
        stated = field_of(page.lines, "description", "summary")
        sections = (each for each in page.sections if not (each.is_bullet and locations.holds_notes(page.path)))
        opening = "\n".join(islice((each.text for each in sections if each.is_visible(self._reader)), 3))
        text = self._reader.shown((stated if isinstance(stated, str) else opening)[:2_000])
        return one_line(re.sub(r"(?m)^#{1,6} +(.*?)[.:]?$", r"\1.", text), _LINE_CHARACTERS) or "(no prose)"


def prose_of(notes: Snapshot, path: str, reader: Reader) -> str:
    """What a file of notes says outside its bullets."""
    file = notes.file(path)
    sections = (p for p in (file.page.sections if file else ()) if not (p.is_bullet or p.is_bare_heading))
    return "\n".join(section.text for section in sections if section.is_visible(reader))
