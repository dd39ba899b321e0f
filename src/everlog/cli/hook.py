"""`everlog hook`. This gives the command its help: `__main__` runs a hook without the CLI framework."""

from typing import Literal

from everlog.integrations.hosts.hook import run
from everlog.records import Privacy


def hook(
    event: Literal["SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "PreCompact", "SessionEnd"],
    /,
    *,
    host: Literal["claude-code", "codex"] | None = None,
    store: str | None = None,
    space: str | None = None,
    audience: Privacy = "private",
) -> None:
    """Handle an event of Claude Code or Codex, given as JSON on standard input. `everlog setup` has a host run this.

    It always exits 0. `everlog status` lists its failures.

    Parameters
    ----------
    event
        The host's name for the event.
    host
        The host to name in a failure.
    store
        A folder or a postgresql:// URL. The default is $EVERLOG_STORE, then ~/.everlog.
    space
        A tenant inside the store.
    audience
        Show the model only the records at this privacy level or a more open one.
    """
    options = {"host": host, "store": store, "space": space, "audience": audience}
    run([event, *(f"--{name}={value}" for name, value in options.items() if value)])
