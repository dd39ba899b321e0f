"""The command line. A command parses, calls the library and prints."""

import os
import re
import sys
from collections.abc import Sequence

from cyclopts import App

from everlog.core.errors import EverlogError
from everlog.core.escaping import escape_controls

_UNDECODED = re.compile("[\udc80-\udcff]")
"""What Python makes of an argument's bytes where it cannot decode them."""

# Each command's module is imported only when it runs, which keeps `--help` quick.
_COMMANDS = {
    "replay": ("explaining:replay", "Play a recorded run through a window, and show what it would cost."),
    "import": ("importing:import_", "Bring in agents' sessions, chat exports, message lists or Markdown."),
    "search": ("search:search", "Find stored words, with their source."),
    "get": ("search:get", "Show what a ref stands for."),
    "sessions": ("browsing:sessions", "List past sessions, newest first."),
    "show": ("browsing:show", "Show one session turn by turn."),
    "remember": ("notes:remember", "Write a note."),
    "forget": ("notes:forget", "Retire a note, or bring one back."),
    "about": ("learning:about", "Show what memory knows of you, or dismiss a wrong statement."),
    "learn": ("learning:learn", "Turn the instructions that you keep repeating into notes."),
    "erase": ("upkeep:erase", "Destroy a text, a record, a session or a whole space."),
    "resume": ("notes:resume", "Print the handoff for a new session."),
    "state": ("notes:state", "Print a piece of JSON state."),
    "consolidate": ("notes:consolidate", "Merge, retire and archive what is due."),
    "status": ("upkeep:status", "Show what the store holds and what is due."),
    "explain": ("explaining:explain", "Show the request at any step, and why each part was in it."),
    "reindex": ("search:reindex", "Rebuild the search index from the logs and Markdown."),
    "export": ("upkeep:export", "Write a space to one archive, which `import` restores."),
    "spaces": ("upkeep:spaces", "List the store's tenants."),
    "setup": ("hosts:setup", "Connect a coding agent to this memory."),
    "doctor": ("hosts:doctor", "Check that each coding agent reaches its memory."),
    "hook": ("hosts:hook", "Handle one of a coding agent's events. `setup` registers it."),
    "mcp": ("servers:mcp", "Serve the memory tools over MCP on standard input and output."),
    "ui": ("servers:ui", "Open the inspector, a local web page that shows what the agent knows."),
    "serve": ("servers:serve", "Serve the memory tools over HTTP to a team."),
    "proxy": ("servers:proxy", "Give memory to any program that changes its base URL to this."),
    "token": ("servers:token_app", "Create, list and revoke the tokens that `serve` accepts."),
}


def build(chosen: Sequence[str] = ()) -> App:
    """A `chosen` command gets its whole docstring for help, where the others have only their summary."""
    app = App(name="everlog", help="Memory for AI agents.", result_action="return_value")
    for order, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"everlog.cli.{target}", name=name, help=None if name in chosen else summary, sort_key=order)
    return app


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    try:
        if any(_UNDECODED.search(word) and not os.path.exists(word) for word in arguments):
            raise EverlogError("An argument is not in this locale's encoding. Use a UTF-8 locale, or set PYTHONUTF8=1.")
        return int(build(arguments[:1])(arguments) or 0)
    except EverlogError as error:
        print(f"everlog: {escape_controls(str(error))}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
