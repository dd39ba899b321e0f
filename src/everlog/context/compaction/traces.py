"""What a message offers to later steps: the names that it uses, and lines that may be needed again."""

import re
from dataclasses import dataclass

from everlog.context.ledger.actions import Action, action_of, masked
from everlog.context.ledger.outcome import output_of
from everlog.formats import Call, View, values
from everlog.masking import mask

_WORD = re.compile(r"\w[\w./-]{3,200}\w", re.A)
_NAME_MARK = re.compile(r"[_/]|[a-z][A-Z]|[A-Za-z]\.[A-Za-z]|\d[A-Za-z]|[A-Za-z]\d")
_LINE_NUMBER = re.compile(r"^ {0,9}\d{1,7}(?:→|\t)")
_RECORD_END = re.compile(r"(?<=[}\]],) ?(?=[{\[\"])|(?<=[.!?;]) (?=[A-Z])|\\n")
_PATCH = re.compile(r"^(?:@@|\*\*\* Begin Patch)", re.M)
_LONG_LINE, _MOST_CHARACTERS = 300, 200_000

# How much a use says about what will be needed: a name that was typed, more than one that scrolled past.
_TYPED, _IN_REPLY, _IN_RESULT = 1.0, 0.7, 0.25


@dataclass(frozen=True, slots=True)
class Quotable:
    """Text that lines can be taken from: a result, what a call wrote, or a reply."""

    heading: str
    lines: tuple[str, ...]
    names: tuple[frozenset[str], ...]
    """Those of each line."""
    is_file: bool


@dataclass(frozen=True, slots=True)
class Trace:
    is_step: bool
    uses: dict[str, float]
    sources: tuple[Quotable, ...]
    replaced: frozenset[str]
    """Lines that an edit took out, so that older copies of them are no longer true."""


def trace(number: int, view: View, calls: dict[str, Call]) -> Trace:
    """`calls` holds the latest call for each id, which tells where a result came from. Secrets are masked."""
    uses: dict[str, float] = {}
    sources: list[Quotable] = []
    replaced: set[str] = set()
    for result in view.results:
        action = action_of(masked(calls[result.call_id]))
        source = _source(f"Output of {action.title} (#{number})", output_of(result), is_file=bool(action.paths))
        uses |= dict.fromkeys(frozenset().union(*source.names), _IN_RESULT)
        if action.kind != "plan" and not _writes_file(action):  # Those results only acknowledge.
            sources.append(source)
    is_model = view.role == "assistant"
    uses |= dict.fromkeys(_names(_safe(view.text)), _IN_REPLY if is_model else _TYPED)
    if is_model and view.text and not view.calls:
        sources.append(_source(f"You said (#{number})", view.text, is_file=False))
    for call in map(masked, view.calls):
        uses |= dict.fromkeys(_names(values(call.arguments)[:_MOST_CHARACTERS]), _TYPED)
        if _writes_file(action := action_of(call)):
            old, new = _edit(call)
            replaced |= bare_lines(old) - bare_lines(new)
            sources.append(_source(f"You sent to {action.title} (#{number})", new, is_file=True))
    return Trace(is_model and bool(view.calls or view.text), uses, tuple(sources), frozenset(replaced))


def bare_lines(text: str) -> set[str]:
    return {_LINE_NUMBER.sub("", line).strip() for line in text[:_MOST_CHARACTERS].splitlines()}


def _writes_file(action: Action) -> bool:
    return action.kind == "change" and bool(action.paths)


def _safe(text: str) -> str:
    return mask(text[:_MOST_CHARACTERS])


def _names(text: str) -> frozenset[str]:
    """Paths, symbols and ids: the words that a model cannot guess."""
    return frozenset(word for word in _WORD.findall(text) if _NAME_MARK.search(word))


def _edit(call: Call) -> tuple[str, str]:
    """The text that a call takes out of a file, and the text that it leaves there."""
    given = {key.lower(): value for key, value in call.arguments.items() if isinstance(value, str | list)}
    texts = {key: values(value) for key, value in given.items() if "path" not in key and key != "command"}
    old = "\n".join(text for key, text in texts.items() if key.startswith("old"))
    new = "\n".join(text for key, text in texts.items() if not key.startswith("old"))
    if old or not _PATCH.search(new):
        return old, new
    lines = [line for line in new.splitlines() if not line.startswith(("***", "@@", "+++", "---"))]
    return "\n".join(x[1:] for x in lines if x[:1] == "-"), "\n".join(x[1:] for x in lines if x[:1] != "-")


def _source(heading: str, text: str, *, is_file: bool) -> Quotable:
    lines = []
    for line in _safe(text).splitlines():
        bare = _LINE_NUMBER.sub("", line).rstrip()
        # One line can be a whole JSON document or a paragraph, so it is split where a record or a sentence ends.
        pieces = _RECORD_END.split(bare) if len(bare) > _LONG_LINE else [bare]
        lines += [piece[at : at + 2 * _LONG_LINE] for piece in pieces for at in range(0, len(piece), 2 * _LONG_LINE)]
    return Quotable(f"## {heading}", tuple(lines), tuple(map(_names, lines)), is_file)
