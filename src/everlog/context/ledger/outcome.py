"""How a tool call ended, as far as its result shows. When in doubt the result is quoted, never judged."""

import json
import re
from dataclasses import dataclass, replace
from typing import Literal

from everlog.context.ledger.actions import Action
from everlog.formats import Result
from everlog.quoting import one_line

ERROR_LINE = re.compile(
    r"^[^\n]{0,160}?(?:\b(?:FAIL|FAILED|ERROR|FATAL)\b"
    r"|\b(?:\w{0,40}Error|\w{0,40}Exception|error|fatal|panic)(?: \w{1,12})?:"
    r"|\b[1-9]\d{0,5} (?:failed|errors?)\b|\[rejected]|command not found|Permission denied|No such file)[^\n]{0,200}",
    re.M,
)
_WORD_EDGE = r"(?<![\w./-])(?:{})(?![\w/-]|\.\w)"
_FAILURE = re.compile(
    _WORD_EDGE.format(
        r"\w*error|errors|exception|traceback|fail|fails|failed|failure|denied|refused|rejected|declined|invalid|"
        r"cannot|can't|could not|couldn't|unable|not found|no such|timed out|aborted|forbidden|unauthori[sz]ed"
    ),
    re.I,
)
_DOUBT = re.compile(
    _WORD_EDGE.format(
        r"no|not|\w+n't|never|nothing|none|0|zero|but|only|partial\w*|would|will|if|"
        r"dry.run|pending|queued|skipped|already|reverted|"
        r"rolled back|by|must|required|before|retry|again|once|false|null|blocked|exceeded"
    ),
    re.I,
)
_DONE = "updated|created|wrote|written|saved|deleted|edited|applied"
_SUCCESS = re.compile(
    rf"^\W{{0,3}}(?:success|ok|done|{_DONE})(?![\w/-]|\.\w)"
    rf"|\b(?:successfully|succeeded)\b|\bha(?:s|ve) been (?:{_DONE})\b",
    re.I,
)
"""A report of success has one of these forms. The word alone can as well be part of a refusal."""
_EXIT = re.compile(r"^(?:\w+ exited with (?:code|status)|exit[ _](?:code|status):?) (-?\d{1,5})\b[^\n]*$", re.I | re.M)
_RUNNING = re.compile(
    r"^\w+ (?:is |still )*running (?:in (?:the )?background )?with (?:session )?ID:? (\w+)", re.I | re.M
)
_PREAMBLE_END = re.compile(r"^Output:\n?", re.M)
_COMMITTED = re.compile(r"^\[[^\]\n]{1,200} ([0-9a-f]{7,40})\] ", re.M)
_EDGE = 4_000
_QUOTE = 110


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Literal["ok", "failed", "running", "unclear", "missing"]
    quote: str = ""
    job: str | None = None
    """The id under which a process that is still running can be asked about."""

    def __str__(self) -> str:
        labels = {"ok": "ok", "failed": "FAILED", "running": "started, end not seen", "missing": "no result recorded"}
        if self.verdict == "unclear":
            return f'"{self.quote}"' if self.quote else "no output"
        return labels[self.verdict] + (f': "{self.quote}"' if self.quote else "")


def output_of(result: Result) -> str:
    """What the tool printed, without the host's preamble or JSON envelope."""
    return _unwrapped(result)[0]


def outcome_of(result: Result, action: Action) -> Outcome:
    output, code, job = _unwrapped(result)
    edges = output if len(output) <= 2 * _EDGE else f"{output[:_EDGE]}\n{output[-_EDGE:]}"
    lines = [line for line in edges.splitlines() if line.strip()] or [""]
    error = None if action.kind == "look" else ERROR_LINE.search(edges)  # An error that is read is not the reader's.
    if result.failed or code:
        return Outcome(
            "failed", _quote(error[0] if error else lines[0 if action.command is None else -1]) or f"exit {code or 1}"
        )
    if job:
        return Outcome("running", job=job)
    if action.command is None:
        stated = _stated_outcome(lines, edges)
        return replace(stated, quote="") if stated.verdict == "ok" and action.paths else stated
    # A pipe or a `;` hides the exit code, so a command's success is only ever read from its output.
    if error:
        return Outcome("unclear", _quote(error[0]))
    if action.only_commits and (made := _COMMITTED.search(edges)):
        return Outcome("ok", made[1])
    return Outcome("unclear", _quote(lines[-1]))


def _stated_outcome(lines: list[str], text: str) -> Outcome:
    """Tools that are not shells say how it went in their first line."""
    first = lines[0][:400]
    if first.startswith(("{", "[")):
        return Outcome("unclear", _quote(text))
    failure, success = _FAILURE.search(first), _SUCCESS.search(first)
    if failure and not success and failure.start() < 40 and not _DOUBT.search(first[: failure.start()]):
        return Outcome("failed", _quote(first))
    # A long result is an echo of the content, where any word may occur.
    rest = text[:400] if len(text) <= 400 else first
    if success and not _FAILURE.search(rest) and not _DOUBT.search(first) and not ERROR_LINE.search(lines[-1]):
        return Outcome("ok", _quote(first))
    return Outcome("unclear", _quote(text if len(text) <= 400 else first))


def _unwrapped(result: Result) -> tuple[str, int | None, str | None]:
    """The output, the exit code, and the id of a process that has not ended."""
    text = result.text
    if text.startswith("{") and len(text) < 1_000_000 and (envelope := _json_object(text)):
        return _unwrapped_json(envelope, text)
    preamble = _PREAMBLE_END.search(text, 0, _EDGE)
    status = text[: preamble.start()] if preamble else f"{text[:200]}\n{text[-200:]}"
    code, job = _EXIT.search(status), _RUNNING.search(status)
    if preamble and (code or job):
        text = text[preamble.end() :]
    elif code:
        text = text.replace(code[0], "").strip("\n")
    return text, int(code[1]) if code else None, job[1] if job else None


def _unwrapped_json(envelope: dict[str, object], text: str) -> tuple[str, int | None, None]:
    metadata = envelope.get("metadata")
    fields = envelope | (metadata if isinstance(metadata, dict) else {})
    code = next((fields[key] for key in ("exit_code", "returncode") if type(fields.get(key)) is int), None)
    if (
        fields.get("error")
        or False in (fields.get("ok"), fields.get("success"))
        or fields.get("status") in ("error", "failed")
    ):
        code = code or 1
    printed = [value for key in ("output", "stdout", "stderr") if isinstance(value := fields.get(key), str)]
    return "\n".join(printed) if any(printed) else text, code if isinstance(code, int) else None, None


def _json_object(text: str) -> dict[str, object] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _quote(text: str) -> str:
    return one_line(text, _QUOTE)
