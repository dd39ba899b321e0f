"""Turns values into HTML. Everything is escaped, and no stored text is ever read as markup."""

import re
from collections.abc import Callable
from datetime import datetime
from difflib import SequenceMatcher
from http import HTTPStatus
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from starlette.responses import HTMLResponse

from everlog.core.errors import BusyError, ConflictError, NotFoundError
from everlog.core.escaping import escape_controls, one_line
from everlog.core.times import local
from everlog.search.terms import terms

_MAX_MARKED_WORDS = 30
_IN_SESSION = r"#o?[0-9]{1,12}(?:-[0-9]{1,12})?\b"
_SHORT_REF = rf"(?:(?<=\()|(?<=, )|(?<=up to )|(?<= )(?=#o)){_IN_SESSION}"
"""Only where a digest or a summary cites one, so that "PR #12" stays as it is."""
_INJECTED = re.compile(r"<everlog-(?:notes|recall)>\n.*\n((?s:.+))\n</everlog-\w+>")
_RECALLED_REF = r"(?m:^(?!\| ).+?(?= \(\d{4}-\d\d-\d\d(?: \d\d:\d\d)?, ))"


def render(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values), status)


def problem(status: int, message: str) -> HTMLResponse:
    return render("problem", status, title=HTTPStatus(status).phrase, message=message)


def status_of(error: Exception) -> int:
    return 404 if isinstance(error, NotFoundError) else 409 if isinstance(error, BusyError | ConflictError) else 400


def url(path: str, *, replay: int | None = None, **fields: object) -> str:
    if path.startswith(("/ref", "/session")) and path != "/sessions":
        fields.setdefault("window", replay)
    query = urlencode({name: value for name, value in fields.items() if value is not None}, errors="replace")
    return f"{path}?{query}" if query else path


@pass_context
def _linked(page: Context, text: str, session: str | None = None, is_recall: bool = False) -> Markup:
    """`text` with a link on each note's ref, on those of `session`, and on the source of each recalled hit."""
    own = [re.escape(session) + _IN_SESSION, _SHORT_REF] if session else []
    pattern = "|".join([*[_RECALLED_REF] * is_recall, *own, r"\bnote:[a-z0-9]+\b"])

    def link(ref: str) -> Markup:
        whole = f"{session}{ref}" if re.fullmatch(_IN_SESSION, ref) else ref
        return Markup('<a href="{}">{}</a>').format(page["url"]("/ref", ref=whole), ref)

    return _replaced(text, re.compile(pattern), link)


def _marked(text: str, query: str, is_exact: bool) -> Markup:
    """`text` with the query's words, or all of it, highlighted."""
    words = [word for word in re.findall(r"\w+", query)[:_MAX_MARKED_WORDS] if terms(word)]
    wanted = sorted(words, key=len, reverse=True) if words and not is_exact else [query.strip()]
    pattern = re.compile("|".join(map(re.escape, wanted)) or "(?!)", 0 if is_exact else re.I)
    return _replaced(text, pattern, Markup("<mark>{}</mark>").format)


def _compared(new: str, old: str) -> Markup:
    """Both texts as one, with the words that differ marked as removed and added."""
    before, after = (re.split(r"(\s+)", escape_controls(text)) for text in (old, new))
    pieces: list[str] = []
    for change, start, end, first, last in SequenceMatcher(None, before, after).get_opcodes():
        gone, come = "".join(before[start:end]), "".join(after[first:last])
        pieces += [come] if change == "equal" else [Markup("<del>{}</del><ins>{}</ins>").format(gone, come)]
    return Markup().join(pieces)


def _replaced(text: str, pattern: re.Pattern[str], markup: Callable[[str], Markup]) -> Markup:
    pieces = re.split(f"({pattern.pattern})", escape_controls(text), flags=pattern.flags)
    return Markup().join(markup(piece) if at % 2 else piece for at, piece in enumerate(pieces))


def _with_code(message: str) -> Markup:
    """One of everlog's own messages, where backticks mark a command or a name."""
    return _replaced(message, re.compile("`[^`]+`"), lambda code: Markup("<code>{}</code>").format(code[1:-1]))


def _gist(text: str) -> str:
    """Notes and recall without their tags and their first line, which is always the same."""
    return found[1] if (found := _INJECTED.fullmatch(text)) else text


def _local_time(at: datetime, format: str = "%Y-%m-%d %H:%M") -> str:
    return local(at).strftime(format)


def _visible(value: object) -> object:
    """Control characters and direction overrides are shown as escapes, so that they cannot disguise a text."""
    return escape_controls(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"url": url, "options": ""}
_TEMPLATES.filters |= {
    "linked": _linked,
    "marked": _marked,
    "compared": _compared,
    "with_code": _with_code,
    "when": _local_time,
    "line": one_line,
    "number_in": lambda ref: int(ref.rpartition("#")[2]),
    "gist": _gist,
    "number": "{:,}".format,
    "percent": "{:.0%}".format,
}
