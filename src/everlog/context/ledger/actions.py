"""What a tool call set out to do, read from its name and arguments alone."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from everlog.formats import Call, values
from everlog.log import OWN_TOOL
from everlog.masking import mask_data
from everlog.quoting import one_line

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
_JOB_KEY = re.compile("session|job|process|shell|bash|task|pid", re.I)
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_PATH_KEYS = ("file_path", "path", "filename", "file", "filepath", "notebook_path", "target_file")
_PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:\w+ File|Move to): |\+\+\+ b/)(.+)$", re.M)
_COMMIT = re.compile(
    r"""\bgit\s[^\n|;&]{0,200}?\bcommit\b[^\n]{0,200}?\s-\w{0,3}m\s*(["'])(?:\$\(cat\s*<<\S+\s+)?(.{1,100}?)(?:\1|$)""",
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
    r"(?:cat|sed|head|tail|grep|rg|ls|find|wc|nl|awk|jq|tree|pwd|git (?:diff|show|log|status|grep|blame))\b"
)
_CHANGE_OF_FOLDER = re.compile(r"cd [^\s;&]+ *(?:&&|;)\s*")
_MOST_READ = 20_000
_LONG_PATH = re.compile(r"(?<!\S)[\w~/.-]{40,400}")


@dataclass(frozen=True, slots=True)
class Action:
    kind: Literal["change", "command", "look", "plan", "recall"]
    tool: str
    targets: tuple[str, ...] = ()
    """What the ledger names: each gets a line of its own."""
    paths: tuple[str, ...] = ()
    command: str | None = None
    only_commits: bool = False

    @property
    def title(self) -> str:
        if self.command:
            return f"`{one_line(_in_folder(self.command), 70)}`"
        return one_line(" ".join((self.tool, *map(short_path, self.targets))), 90)


def masked(call: Call) -> Call:
    return replace(call, arguments=mask_data(call.arguments))


def action_of(call: Call) -> Action:
    """Of a `masked` call. A tool that is not known to only look is taken to change something."""
    tool = one_line(call.name, 80)
    words = _words(tool)
    paths = _paths(call)
    command = call.arguments.get("command") or call.arguments.get("cmd") or call.arguments.get("commands")
    if (own := OWN_TOOL.fullmatch(tool)) and own["reads"]:
        return Action("recall", tool, (_summary(call),))
    if {"todo", "todos", "plan", "todowrite"} & {*words} and any(isinstance(v, list) for v in call.arguments.values()):
        return Action("plan", tool)
    if command and not paths:
        return _shell_action(tool, " ".join(map(str, command)) if isinstance(command, list) else str(command))
    verb = next((word for word in words if word in _LOOKS or word in _CHANGES), None)
    looks = verb in _LOOKS and "or" not in words and not _CHANGING_SQL.search(values(call.arguments)[:_MOST_READ])
    kind: Literal["look", "change"] = "look" if looks or command == "view" or "stdin" in words else "change"
    return Action(kind, tool, paths or (_summary(call),), paths)


def jobs_asked_about(call: Call) -> list[str]:
    """The ids that a call may be polling a running process by."""
    if not {"stdin", "poll", "wait", "output", "status", "read"} & {*_words(call.name)}:
        return []
    return [str(value) for key, value in call.arguments.items() if _JOB_KEY.search(key) or key == "id"]


def _words(tool: str) -> list[str]:
    """Of the tool's own name, without the server's that MCP puts in front."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", tool.rpartition("__")[2]).lower())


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
        return Action("change", tool, (f"`{_brief(bare)}`",), command=command)
    return Action("look" if _LOOKING_COMMAND.match(bare) else "command", tool, command=command)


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
