"""Escapes stored text, so that a model or a terminal cannot take it for an instruction, a label or a control code."""

import re

_OUR_TAG = re.compile(r"<(?=[\s/]{0,20}everlog)", re.I)
_TEMPLATE_TOKEN = (
    r"<(?=[|｜][^\s<>|｜]{1,60}[|｜]|\|\w{1,30}>|\w{1,30}\|>|</?SYS>>|/?(?:s|[be]os|(?:start|end)_of_\w{1,20}|think"
    r"|tool_call|tool_response|seed:\w{1,20})>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS|THINK|gMASK)\])"
)
"""The first character of a chat template's control token, such as `<|im_start|>` or `[INST]`."""
_INSIDE = r"(?:[^<]++|<(?!/everlog-))*+"
WRAPPED = rf"<everlog-\w{{1,20}}>{_INSIDE}(?:</everlog-\w{{1,20}}>)?"
"""One of everlog's wrappers with its text, even if a host has cut off its end."""
_HANDOFF_END = r"\s*(?:Resumed: [^\n]{0,300}anything is missing|Cut short: call memory_resume for the rest)\."
_OUR_OPENING = re.compile(rf"(?:\s*<everlog-\w{{1,20}}>\n{_INSIDE}</everlog-\w{{1,20}}>)+(?:{_HANDOFF_END})?\s*")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def wrap(kind: str, text: str) -> str:
    """Put `text` in an `<everlog-KIND>` wrapper, which nothing in it can close or imitate."""
    return f"<everlog-{kind}>\n{_OUR_TAG.sub('&lt;', escape_for_model(text))}\n</everlog-{kind}>"


def escape_for_model(text: str) -> str:
    """`text` made safe for a prompt. A server of open models would read a control token in it as a new turn."""
    return re.sub(_TEMPLATE_TOKEN, lambda found: "&lt;" if found[0] == "<" else "&#91;", encodable(text))


def leading_wrapped(text: str) -> str:
    """The text of everlog's own that `text` begins with, such as a pasted handoff. A mere mention of a tag is not."""
    found = _OUR_OPENING.match(text)
    return found[0] if found else ""


def quoted(text: str) -> str:
    """`text` with a bar before every line, so that none can pass for a label."""
    return "\n".join(f"| {line}" for line in text.splitlines())


def one_line(text: str, limit: int) -> str:
    """`text` on one line of at most `limit` characters."""
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit and len(text) <= limit * 8 else line[: limit - 1].rstrip() + "…"


def without_backslashes(text: str) -> str:
    """`text` with JSON's escapes undone at any depth, for comparing words. An escaped line break becomes a space."""

    def plain(found: re.Match[str]) -> str:
        return chr(int(found[1], 16)) if found[1] else " " if found[2] else ""

    return re.sub(r"\\++(?:u([0-9a-fA-F]{4})|([nrt]))?", plain, text)


def encodable(text: str) -> str:
    """`text` without lone surrogates, which a log can hold but UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)


def escape_controls(text: str) -> str:
    """`text` with the characters that would steer a terminal shown as escapes."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
