"""`everlog setup` and `hook`. This file gives `hook` its help: `__main__` runs it without the CLI framework."""

from typing import Literal

from everlog.cli.common import AgentAudience, AsJson, Flag, SpaceOption, StoreOption, say, say_json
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
        for file in changed:
            file.check_writable()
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


def hook(
    event: Literal[
        "SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "SubagentStop", "PreCompact", "SessionEnd"
    ],
    /,
    *,
    host: Literal["claude-code", "codex"] | None = None,
    store: StoreOption = None,
    space: SpaceOption = None,
    audience: AgentAudience = "private",
) -> None:
    """Handle an event of Claude Code or Codex, given as JSON on standard input. `everlog setup` has a host run this.

    It always exits 0. `everlog status` lists its failures.

    Args:
        event: The host's name for the event.
        host: The host to name in a failure.
    """
    options = {"host": host, "store": store, "space": space, "audience": audience}
    run([event, *(f"--{name}={value}" for name, value in options.items() if value)])
