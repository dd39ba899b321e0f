"""`everlog hook`. This gives the command its help: `__main__` runs a hook without the CLI framework."""

from typing import Literal

from everlog.cli.common import AgentAudience, SpaceOption, StoreOption
from everlog.integrations.hosts.hooks.hook import run


def hook(
    event: Literal["SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "PreCompact", "SessionEnd"],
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
