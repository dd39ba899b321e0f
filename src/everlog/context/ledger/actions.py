"""What a tool call set out to do, and how it ended. An unclear result is quoted, never judged."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from everlog.core.escaping import one_line
from everlog.core.masking import mask, mask_data
from everlog.formats import Call, Result, values
from everlog.log.sentences import ERROR_LINE
from everlog.log.speakers import OWN_TOOL, ParsedMessage
from everlog.log.turns import todos

# For telling what a call does.
_LOOKS = frozenset(
    "read get list ls search find grep glob view show fetch query lookup look describe inspect think calculate "
    "wait poll output status count cat browse open retrieve".split()
)
_CHANGES = frozenset(
    "edit write patch create update delete remove cancel book send replace insert move rename set add post put "
    "submit save upload publish deploy pay close merge".split()
)
_CHANGING_SQL = re.compile(
    r"(?:^|;)\s{0,99}(?:insert into|delete from|update \S+ set|(?:create|drop|alter|truncate) )", re.I
)
_AGENT_WORDS = frozenset({"agent", "subagent", "task", "delegate"})
_TASK_KEYS = ("description", "message", "prompt", "task")
_JOB_KEY = re.compile("session|job|process|shell|bash|task|pid", re.I)
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_PATH_KEYS = ("file_path", "path", "filename", "file", "filepath", "notebook_path", "target_file")
_PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:\w+ File|Move to): |\+\+\+ b/)(.+)$", re.M)
_COMMIT = re.compile(
    r"""\bgit\s[^\n|;&]{0,200}?\bcommit\b[^\n]{0,200}?\s-\w{0,3}m\s*(["'])(?:\$\(cat\s*<<\S+\s+)?((?:(?!\1).){1,100})""",
    re.M,
)
_START = r"(?:^|[;&|(]\s{0,9}|\b(?:sudo|xargs|do|then) )"
_CHANGING_COMMAND = re.compile(
    _START + r"(?:(?:mv|rm|rmdir|cp|mkdir|touch|ln|chmod|chown|tee|patch|kill|pkill|rsync|scp)\s|(?:sed|perl) -\w{0,3}i"
    r"|git (?:-C \S+ )?(?:commit|push|pull|merge|rebase|reset|revert|checkout|switch|"
    r"restore|stash|tag|mv|rm|apply|cherry-pick|clone|init)(?![\w-])"
    r"|curl [^\n]{0,200}-X ?(?:POST|PUT|PATCH|DELETE)"
    r"|(?!echo|grep|rg|find|cat|ls|git)[\w./-]{1,40} (?:[\w./-]{1,40} )?"
    r"(?:install|uninstall|add|publish|deploy|migrate|apply|create|delete|merge|release)(?![\w./-]))"
    r"|(?<![\d=<>-]) >>? ?(?!/dev/)[\w~$/-]*[./][\w./-]",
    re.M,
)
_LOOKING_COMMAND = re.compile(
    r"(?:cat|sed|head|tail|grep|rg|ls|find|wc|nl|awk|jq|tree|pwd|git (?:diff|show|grep|blame)|gh pr diff)\b"
    r"(?! --(?:stat|name))"
)
_PRINTS_FILE = re.compile(r"(?:cat|sed|head|tail|nl)(?: -\S+| '[^']*'| \d+)* ([\w./~-]+\.\w+)(?: \||$)")
_ROUTINE = re.compile(r"`(mkdir|touch|chmod|chown|ln|kill|pkill|sed|perl|for|echo|git add) (?!.*&& (?:rm|mv|git) )")
_CHANGE_OF_FOLDER = re.compile(r"cd [^\s;&]+ *(?:&&|;)\s*")
_MOST_READ = 20_000
_LONG_PATH = re.compile(r"(?<!\S)[\w~/.-]{40,400}")


# For telling how a call ended.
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
"""Whole phrases, since a word such as "updated" alone can also be part of a refusal."""
_EXIT = re.compile(r"^(?:\w+ exited with (?:code|status)|exit[ _](?:code|status):?) (-?\d{1,5})\b[^\n]*$", re.I | re.M)
_RUNNING = re.compile(
    r"^\w+ (?:is |still )*running (?:in (?:the )?background )?with (?:session )?ID:? (\w+)", re.I | re.M
)
_PREAMBLE_END = re.compile(r"^Output:\n?", re.M)
_COMMITTED = re.compile(r"^\[[^\]\n]{1,200} ([0-9a-f]{7,40})\] ", re.M)
_NOT_REPORT = re.compile(
    r"<(usage|status|[\w-]{1,20}[_-](?:id|file|type|status))>[^<]*</\1>|</?(?:\w{1,20}[_-]notification|summary|result|output)>"
    r"|^(?:agentId: |Read the output file|Full transcript available).*",
    re.M,
)
_EDGE = 4_000
_QUOTE, _SHORT_OUTPUT = 110, 300
_LISTS_NEWEST_FIRST = re.compile(r"git (?:log|status)\b")


@dataclass(frozen=True, slots=True)
class Action:
    kind: Literal["change", "command", "look", "plan", "recall"]
    tool: str
    targets: tuple[str, ...] = ()
    """What it acts on, such as a file. Each target gets a ledger line of its own."""
    paths: tuple[str, ...] = ()
    command: str | None = None
    only_commits: bool = False
    is_delegated: bool = False
    """It starts a subagent, or asks after one, so its result may be that agent's report."""

    @property
    def file(self) -> str | None:
        """The name of the one file that it reads or writes, if that is plain."""
        printed = _PRINTS_FILE.match(_in_folder(self.command or ""))
        paths = printed.groups() if printed else self.paths
        return paths[0].rpartition("/")[2] if paths else None

    @property
    def brief(self) -> str:
        """Its command, on one line."""
        return one_line(_in_folder(self.command or ""), 200)

    @property
    def title(self) -> str:
        if self.command:
            return f"`{one_line(_in_folder(self.command), 70)}`"
        return one_line(" ".join((self.tool, *map(short_path, self.targets))), 90)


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


def masked(call: Call) -> Call:
    return replace(call, arguments=mask_data(call.arguments))


def action_of(call: Call) -> Action:
    """`call` has been through `masked`. A tool that is not known to be read-only is taken to change something."""
    tool = one_line(call.name, 80)
    words = _words(tool)
    paths = _paths(call)
    command = call.arguments.get("command") or call.arguments.get("cmd") or call.arguments.get("commands")
    if (own := OWN_TOOL.fullmatch(tool)) and own["reads"]:
        return Action("recall", tool, (_summary(call),))
    if todos(call) is not None:
        return Action("plan", tool)
    if _AGENT_WORDS & {*words} and not _CHANGES & {*words} - {"close"} and not command:
        task = next((call.arguments[key] for key in _TASK_KEYS if call.arguments.get(key)), None)
        if task or "agent" in words or "output" in words:
            return Action("change" if task else "look", tool, (one_line(values(task or ""), 100),), is_delegated=True)
    if command and not paths:
        return _shell_action(tool, " ".join(map(str, command)) if isinstance(command, list) else str(command))
    verb = next((word for word in words if word in _LOOKS or word in _CHANGES), None)
    looks = verb in _LOOKS and "or" not in words and not _CHANGING_SQL.search(values(call.arguments)[:_MOST_READ])
    kind: Literal["look", "change"] = "look" if looks or command == "view" or "stdin" in words else "change"
    return Action(kind, tool, paths or (_summary(call),), paths)


def changed_files(message: ParsedMessage) -> Iterator[str]:
    """The masked paths that were changed by the calls which `message` answers, unless they failed."""
    for result in message.view.results:
        call = message.answered.get(result.call_id)
        action = action_of(call) if call and _paths(call) else None
        if action and action.kind == "change" and outcome_of(result, action).verdict != "failed":
            yield from map(mask, action.paths)


def jobs_asked_about(call: Call) -> list[str]:
    """The ids that a call may be polling a running process by."""
    if not {"stdin", "poll", "wait", "output", "status", "read"} & {*_words(call.name)}:
        return []
    return [str(value) for key, value in call.arguments.items() if _JOB_KEY.search(key) or key == "id"]


def _words(tool: str) -> list[str]:
    """The words of a tool's name, without the server name that MCP puts in front."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", tool.rpartition("__")[2]).lower())


def routine_verb(target: str) -> str | None:
    """The program that a change runs, if the change is a chore whose arguments nobody will ask for later."""
    return found[1] if (found := _ROUTINE.match(target)) else None


def short_path(target: str) -> str:
    """A long path as its last two parts. Anything else is left alone."""
    parts = re.split(r"[/\\]", target)
    return "…/" + "/".join(parts[-2:]) if len(parts) > 3 and " " not in target else target


def _in_folder(command: str) -> str:
    return command[found.end() :] if (found := _CHANGE_OF_FOLDER.match(command)) else command


def _paths(call: Call) -> tuple[str, ...]:
    named = [value for key in _PATH_KEYS if isinstance(value := call.arguments.get(key), str) and value]
    patched = [] if named else _PATCHED_FILE.findall(values(call.arguments))
    return tuple(dict.fromkeys(one_line(path, 300) for path in named[:1] or patched[:50]))


def _shell_action(tool: str, command: str) -> Action:
    command = command[:_MOST_READ].strip()
    bare = _in_folder(command)
    unquoted = _QUOTED.sub("…", bare)
    if commit := _COMMIT.search(command):
        steps = (step.strip() for step in re.split(r"&&|\|\||[;\n]", unquoted))
        others = [
            f", and `{_brief(step)}`" for step in steps if _CHANGING_COMMAND.search(step) and "commit" not in step
        ]
        target = f'"{commit[2].strip()}"{"".join(others[:3])}'
        return Action("change", "git commit", (target,), command=command, only_commits=not others)
    if _CHANGING_COMMAND.search(unquoted):
        return Action("change", tool, (f"`{_brief(_from_first_change(bare))}`",), command=command)
    return Action("look" if _LOOKING_COMMAND.match(bare) else "command", tool, command=command)


def _from_first_change(script: str) -> str:
    """Without the lines that only prepare for it, such as `cd` and comments."""
    lines = script.splitlines()
    return "\n".join(lines[next((at for at, line in enumerate(lines) if _CHANGING_COMMAND.search(line)), 0) :])


def _brief(command: str) -> str:
    return one_line(_LONG_PATH.sub(lambda path: short_path(path[0]), command), 120)


def _summary(call: Call) -> str:
    """The arguments in a few words, with those that look like ids first."""
    given = [
        line
        for line in values(call.arguments)[:_MOST_READ].splitlines()
        if line.strip() not in ("", "true", "false", "null")
    ]
    given.sort(key=lambda line: " " in line or not re.search(r"[A-Za-z]\d|\d[A-Za-z]|[_/@]|\w\.\w", line))
    return one_line(" ".join(dict.fromkeys(given)), 90)


def output_of(result: Result) -> str:
    """What the tool printed, without the host's preamble or JSON envelope."""
    return _unwrapped(result)[0]


def report_in(text: str) -> str:
    """The prose in a subagent's result or a host's notice of it, without the tags and the JSON around it."""
    text = _NOT_REPORT.sub("", text[: 5 * _MOST_READ]).strip()
    if text.startswith("{") and (envelope := _json_object(text)):
        return "\n".join(line for line in values(envelope).splitlines() if " " in line.strip() or line.istitle())
    return text


def outcome_of(result: Result, action: Action) -> Outcome:
    output, code, job = _unwrapped(result)
    edges = output if len(output) <= 2 * _EDGE else f"{output[:_EDGE]}\n{output[-_EDGE:]}"
    lines = [line for line in edges.splitlines() if line.strip()] or [""]
    error = None if action.kind == "look" else ERROR_LINE.search(edges)  # A file that is read may quote errors.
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
    if len(output) <= _SHORT_OUTPUT or _LISTS_NEWEST_FIRST.match(_in_folder(action.command)):
        return Outcome("unclear", one_line(" / ".join(map(str.strip, lines[:20])), _SHORT_OUTPUT))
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
