"""What a page is given: the store, who is reading, and the fields of the address or the form."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from starlette.responses import Response

from everlog.admin import AdminMemory
from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.visibility import Reader
from everlog.server.ui.rendering import render, url

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Paged(Generic[T]):
    items: Sequence[T]
    number: int
    pages: int
    total: int


@dataclass(frozen=True, slots=True)
class PageRequest:
    memory: AdminMemory
    fields: Mapping[str, str]
    options: str
    replays: dict[str, float]
    """By session, how much of a replay that is under way has been played. All requests share it."""

    @property
    def reader(self) -> Reader:
        return self.memory.reader

    def text(self, name: str) -> str:
        if name not in self.fields:
            raise EverlogError(f"This page needs a value for `{name}`. Go back, and follow a link or fill in the form.")
        return self.fields[name]

    def given(self, *names: str) -> dict[str, str]:
        """Those of these fields that were filled in, without the spaces that pasting leaves."""
        return {name: value for name in names if (value := self.fields.get(name, "").strip())}

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        """A page in a replay passes its window on through every link into the session."""
        link, shorten = partial(url, replay=self.number("window")), self.memory.ref_shortener(None, None)
        return render(template, status, url=link, shorten=shorten, options=self.options, **values)

    def number(self, name: str) -> int | None:
        value = self.fields.get(name, "").strip()
        if value and not re.fullmatch("[0-9]{1,12}", value):
            raise EverlogError(f"`{name}` is {value[:40]!r}. Give a whole number, in digits alone.")
        return int(value) if value else None

    def paged(self, items: Sequence[T], length: int) -> Paged[T]:
        number, pages = self.number("page") or 1, max(1, -(-len(items) // length))
        if number > pages:
            raise NotFoundError(f"There is no page {number}. The last is page {pages}.")
        return Paged(items[(number - 1) * length : number * length], number, pages, len(items))
