"""The Markdown files that an agent can edit: those under topics/, and NOW.md and HEARTBEAT.md if the owner allows."""

from collections.abc import Callable

from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.escaping import encodable
from everlog.core.masking import mask
from everlog.core.visibility import Reader, strictest
from everlog.log.space_logs import history_log
from everlog.notes import locations
from everlog.notes.documents import read_page, report_problems, retrying
from everlog.notes.history import file_event
from everlog.notes.markdown.bullets import escape_comments
from everlog.notes.markdown.frontmatter import declared_privacy, marked_by_agent, with_privacy
from everlog.notes.markdown.lines import line_ending, split_lines
from everlog.notes.markdown.page import Page
from everlog.store import ARCHIVE, Store

MAX_FILE = 1_000_000
"""Characters in a topic file or a piece of state."""

TextEdit = Callable[[str | None], tuple[str, str]]
"""From a file's text, or None if it is new, to its next text and the part that this removes."""


class Topics:
    """Paths are relative to the store, as in topics/billing.md. A file with any hidden part is hidden whole."""

    def __init__(self, store: Store, reader: Reader, *, with_status: bool = False) -> None:
        self._store = store
        self._with_status = with_status
        self._reader = reader

    def sizes(self, folder: str = locations.TOPICS) -> dict[str, int]:
        """The size in bytes of each file under `folder`."""
        inside = self._resolved(folder.rstrip("/") + "/any.md").removesuffix("any.md")
        pages = (read_page(self._store, path) for path in sorted(self._store.documents(inside)))
        return {
            p.path: len(p.document.data) for p in pages if p and locations.is_markdown(p.path) and self._is_visible(p)
        }

    def view(self, path: str) -> str:
        return self._reader.shown(self._existing(path).document.text.replace("\r\n", "\n"))

    def create(self, path: str, text: str) -> str:
        """Write a whole file, new or old. Each edit returns the file's ref."""
        return self._edit(path, lambda old: (text, old or ""), must_exist=False)

    def append(self, path: str, text: str) -> str:
        return self._edit(path, lambda old: (_with_newline(old or "") + _with_newline(text), ""), must_exist=False)

    def replace(self, path: str, old: str, new: str) -> str:
        def edit(text: str | None) -> tuple[str, str]:
            # A person may have typed a secret. Matching only what the reader sees keeps it from being guessed.
            text, wanted = mask(text or ""), old.replace("\r\n", "\n")
            if (found := text.count(wanted) if wanted else 0) != 1:
                raise EverlogError(
                    f"The text to replace is in {path} {found} times. Read the file, and quote a part that occurs once."
                )
            return text.replace(wanted, new), wanted

        return self._edit(path, edit, must_exist=True)

    def insert(self, path: str, line: int, text: str) -> str:
        """Put `text` after line number `line`; 0 is the top."""

        def edit(old: str | None) -> tuple[str, str]:
            lines = split_lines(old or "")
            if not 0 <= line <= len(lines):
                raise EverlogError(f"{path} has no line {line}. Insert after a line from 0 to {len(lines)}.")
            return _with_newline("".join(lines[:line])) + _with_newline(text) + "".join(lines[line:]), ""

        return self._edit(path, edit, must_exist=True)

    def delete(self, path: str) -> None:
        """Move a file, or each file of a folder, to the archive, where its ref still resolves."""
        for each in self._files(path):
            self._retire(self._existing(each), "deleted", None)

    def rename(self, path: str, new_path: str) -> None:
        """Move a file or a folder. Nothing is overwritten."""
        moves = {
            each: self._checked(new_path if locations.is_markdown(path) else _moved(each, path, new_path))
            for each in self._files(path)
        }
        for target in moves.values():
            if self._store.stamp(target):
                raise EverlogError(f"{target} is taken. Choose another name.")
        for each, target in moves.items():
            page = self._existing(each)
            self._store.write(target, page.document.data, expected=None)
            history_log(self._store).append([file_event("added", target, "agent", page.privacy)])
            self._retire(page, "renamed", f"It is now {target}.")

    def _files(self, path: str) -> list[str]:
        found = [self._existing(path).path] if locations.is_markdown(path) else list(self.sizes(path))
        if not found:
            raise _missing(path)
        return found

    def _retire(self, page: Page, action: str, why: str | None) -> None:
        earlier = self._store.document(ARCHIVE + page.path)
        events = [file_event(action, page.path, "agent", page.privacy, why=why)]
        if earlier:
            events.insert(0, file_event("edited", earlier.path, "agent", "local", text=earlier.text))
        self._store.write(ARCHIVE + page.path, page.document.data, expected=earlier.data if earlier else None)
        self._store.write(page.path, None, expected=page.document.data)
        history_log(self._store).append(events)

    def _edit(self, path: str, edit: TextEdit, *, must_exist: bool) -> str:
        real = self._checked(path)

        def attempt() -> str:
            document = self._existing(real).document if must_exist else self._store.document(real)
            page = Page(document) if document else None
            if page and not self._is_visible(page):
                raise EverlogError(f"{real} cannot be written by this reader. Choose another name.")
            text, removed = edit(document.text.replace("\r\n", "\n") if document else None)
            if len(text) > MAX_FILE:
                raise EverlogError(f"{real} would be over the limit of {MAX_FILE:,} characters. Split it up.")
            levels = [page.privacy, *(section.privacy for section in page.sections)] if page else []
            privacy = strictest(self._reader.write_level, declared_privacy(split_lines(text)) or "shared", *levels)
            text = with_privacy(as_stored(text), privacy)
            text = marked_by_agent(text) if real in locations.STATUS_FILES else text
            text = text.replace("\n", line_ending(document.text if document else ""))
            data = document.with_text(text).data if document else text.encode()
            self._store.write(real, data, expected=document.data if document else None)
            action = "edited" if document else "added"
            history_log(self._store).append([file_event(action, real, "agent", privacy, text=removed)])
            return real

        return retrying(attempt)

    def _existing(self, path: str) -> Page:
        document = self._store.document(self._checked(path))
        if document is None or not self._is_visible(page := Page(document)):
            raise _missing(path)
        return page

    def _is_visible(self, page: Page) -> bool:
        report_problems(self._store, page)
        return self._reader.may_see(page.privacy) and len(page.visible_lines(self._reader)) == len(page.lines)

    def _resolved(self, path: str) -> str:
        real = self._store.resolve(path)
        if real in locations.STATUS_FILES and not self._with_status:
            raise EverlogError(f"{real} is the user's. They can let you write it with notes.agent_keeps_status.")
        if not (real in locations.STATUS_FILES or (real.startswith(locations.TOPICS) and locations.is_markdown(real))):
            raise EverlogError(f"{path} is not a Markdown file under topics/. Use a path such as topics/plan.md.")
        return real

    def _checked(self, path: str) -> str:
        real = self._resolved(path)
        if not locations.is_portable(real) and not self._store.stamp(real):
            raise EverlogError(f"{path} is not a name that every system allows. Use letters, digits, spaces, - and _.")
        return real


def as_stored(text: str) -> str:
    """An agent's text as a topic file holds it: with no secret, and nothing that reads as everlog's metadata."""
    return escape_comments(mask(encodable(text))).replace("\r\n", "\n").lstrip("\ufeff")


def _moved(path: str, folder: str, new_folder: str) -> str:
    return f"{new_folder.rstrip('/')}/{path.removeprefix(folder.rstrip('/') + '/')}"


def _with_newline(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


def _missing(path: str) -> NotFoundError:
    return NotFoundError(f"There is no {path}. List topics/ to see what there is.")
