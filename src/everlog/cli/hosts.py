"""`everlog setup` and `doctor`, and the help of `hook`, which `__main__` runs without the CLI framework."""

import os
from itertools import groupby
from typing import Literal

from everlog.cli.common import AgentAudience, AsJson, Flag, SpaceOption, StoreOption, say, say_json
from everlog.core.errors import EverlogError
from everlog.core.records import Privacy
from everlog.integrations.hosts.hooks.hook import run
from everlog.integrations.hosts.setup.hosts import HostName, host_named
from everlog.integrations.hosts.setup.registering import StoreChoice, edited_files, next_steps


def setup(
    host: HostName,
    /,
    *,
    dry_run: Flag = False,
    remove: Flag = False,
    store: StoreOption = None,
    space: SpaceOption = None,
    audience: Privacy | None = None,
    json: AsJson = False,
) -> None:
    """Connect a coding agent to this memory. It is safe to repeat.

    Args:
        host: The program to connect.
        dry_run: Show the change, and write nothing.
        remove: Take everlog out of the host's settings. The store stays.
        audience: Show the model only the records at this privacy level or a more open one. The default is what is set
            up already, then private.
    """
    chosen = host_named(host)
    choice = StoreChoice.chosen(chosen, store, space)
    changed = [file for file in edited_files(chosen, choice, audience, remove=remove) if file.changes]
    if not dry_run:
        if locked := [file.path for file in changed if file.path.exists() and not os.access(file.path, os.W_OK)]:
            raise EverlogError(
                f"{locked[0]} is read-only, and was left as it is. Make it writable, or copy in what --dry-run shows."
            )
        for file in changed:
            file.save()
    changes = {str(file.path): file.changes for file in changed}
    steps = [] if remove else next_steps(chosen, choice)
    if json:
        say_json({"changes": changes, "written": bool(changed) and not dry_run, "next_steps": steps})
        return
    for path, lines in changes.items():
        say("\n  ".join([f"{'Would change' if dry_run else 'Changed'} {path}", *lines]))
    if not changed:
        say(f"Nothing to change: everlog is {'not' if remove else 'already'} set up for {host}.")
    if steps:
        say("\n  ".join(["Left for you to do:", *steps]))


def doctor(*, store: StoreOption = None, space: SpaceOption = None, json: AsJson = False) -> int:
    """Check each coding agent that is set up, and the store that it uses. Exit with 1 if a check fails."""
    from everlog.integrations.hosts.doctor import checks  # Late, as it loads the embedder's packages.

    found = list(checks(store, space))
    if json:
        say_json(found)
    for subject, group in () if json else groupby(found, lambda check: check.subject):
        say("\n".join([subject, *(f"  {each.level:<9}{each.name:<10}{each.message}" for each in group)]))
    return int(any(check.level == "failed" for check in found))


def hook(
    event: Literal[
        "SessionStart",
        "UserPromptSubmit",
        "PostToolUse",
        "Stop",
        "SubagentStop",
        "PreCompact",
        "SessionEnd",
        "BeforeAgent",
        "AfterTool",
        "AfterAgent",
    ],
    /,
    *,
    host: Literal["claude-code", "codex", "gemini-cli", "opencode"] | None = None,
    store: StoreOption = None,
    space: SpaceOption = None,
    audience: AgentAudience = "private",
) -> None:
    """Handle a coding agent's event, given as JSON on standard input. `everlog setup` has a host run this.

    It always exits 0. `everlog doctor` and `everlog status` list its failures.

    Args:
        event: The host's name for the event.
        host: The host that runs it.
    """
    options = {"host": host, "store": store, "space": space, "audience": audience}
    run([event, *(f"--{name}={value}" for name, value in options.items() if value)])
