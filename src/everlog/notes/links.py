"""The links between notes and files: [[wikilinks]], and a note's own."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from everlog.core.frozen import Frozen
from everlog.core.records import Privacy
from everlog.core.visibility import Reader
from everlog.notes import locations
from everlog.notes.documents import readable
from everlog.notes.markdown.frontmatter import aliases
from everlog.notes.markdown.lines import split_lines
from everlog.notes.markdown.page import Page, Section, file_privacy
from everlog.notes.storage import Snapshot
from everlog.store import ARCHIVE, Store

_WIKILINK = re.compile(r"\[\[([^\[\]|#\n]{1,300}?)(?:#([^\[\]|\n]{1,300}?))?(?:\\?\|[^\[\]\n]{0,300})?\]\]")
_CODE = re.compile(r"`[^`]*`")


class Edge(NamedTuple):
    """From one ref to another. `kind` is that of a note's link, or `wikilink`."""

    source: str
    kind: str
    target: str


class _FileLinks(Frozen):
    """As much of a file as the graph needs."""

    stamp: str
    privacy: Privacy
    aliases: list[str]
    linking: list[Section]


class LinkGraph:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._files: dict[str, _FileLinks] = {}

    def around(self, ref: str, notes: Snapshot, reader: Reader) -> list[Edge]:
        """The links from and to a note or a file, where the reader may see both ends."""
        edges = dict.fromkeys(self._edges(ref, notes, reader))
        return [edge for edge in edges if ref in (file_of(edge.source), file_of(edge.target))]

    def _edges(self, ref: str, notes: Snapshot, reader: Reader) -> Iterator[Edge]:
        files = self._refreshed()
        names = _link_names({path: each for path, each in files.items() if reader.may_see(each.privacy)})

        def wikilinks(source: str, text: str) -> Iterator[Edge]:
            for name, heading in _WIKILINK.findall(_CODE.sub("", text)) if "[[" in text else ():
                if name.startswith("note:") and notes.get(name, reader):
                    yield Edge(source, "wikilink", name)
                elif path := names.get(_comparable(name)):
                    yield Edge(source, "wikilink", f"{path}#{heading.strip()}" if heading else path)

        asked = notes.get(ref, reader) if ref.startswith("note:") else None
        for note in [*notes.current.values(), *([asked] if asked else [])]:
            if note.is_visible(reader):
                targets = {link.ref for link in note.links}
                yield from (Edge(note.ref, kind, to) for kind, to in note.links if notes.get(to, reader))
                yield from (e for e in wikilinks(note.ref, f"{note.text}\n{note.why}") if e.target not in targets)
        for path, file in files.items():
            for section in file.linking:
                if section.is_visible(reader) and (path == ref or not path.startswith(ARCHIVE)):
                    yield from wikilinks(section.ref(path), section.text)

    def _refreshed(self) -> dict[str, _FileLinks]:
        known, files = self._files, {}
        for path, stamp in sorted(self._store.documents().items()):
            if path in known and known[path].stamp == stamp:
                files[path] = known[path]
            elif locations.is_markdown(path) and (document := readable(self._store, path)):
                lines = split_lines(document.text)
                sections = Page(document).sections if b"[[" in document.data else []
                linking = [p for p in sections if "[[" in p.text and not (p.is_bullet and locations.holds_notes(path))]
                files[path] = _FileLinks(stamp, file_privacy(document), aliases(lines), linking)
        self._files = files
        return files


def file_of(ref: str) -> str:
    """A file's ref without its lines or heading. A note's ref is returned as it is."""
    return re.sub(r"(?<=\.md)(?::[\d-]+|#.*)$", "", ref, flags=re.I)


def _link_names(files: dict[str, _FileLinks]) -> dict[str, str]:
    """What a wikilink may call each file. A whole path beats the end of one, which beats an alias."""
    deepest_first = sorted(files, key=lambda path: (not path.startswith(ARCHIVE), -path.count("/")))
    names = {_comparable(alias): path for path in deepest_first for alias in files[path].aliases}
    for path in deepest_first:
        parts = _comparable(path).split("/")
        names |= {"/".join(parts[depth:]): path.removeprefix(ARCHIVE) for depth in range(len(parts))}
    return names


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip().removeprefix("./").removesuffix(".md")
