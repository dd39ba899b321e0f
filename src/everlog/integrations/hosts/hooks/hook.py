"""One run of a hook: reads the host's event, answers it, and never holds the user up for long.

The work runs in a thread, so that the process can exit while it hangs. For the store, that is the same as a crash.
"""

import getopt
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from everlog.core.errors import EverlogError
from everlog.core.records import Json
from everlog.core.visibility import check_level
from everlog.integrations.hosts.hooks import failure_log
from everlog.integrations.hosts.hooks.call import HookCall, Reply
from everlog.integrations.hosts.hooks.handlers import HANDLERS, PROMPT_EVENTS
from everlog.store import open_store

_WORK_SECONDS, _RECORD_SECONDS = 1.4, 0.3
"""With Python's start, these keep a failing hook under two seconds."""
_LOCK_SECONDS, _PRECOMPACT_LOCK_SECONDS = 0.4, 1.0
_MAX_INPUT_BYTES = 64 * 2**20
_OPTIONS = ["host=", "store=", "space=", "audience="]
_CATCHES_UP = "The next hook catches up, and so does `everlog import`."
_RUN_SETUP = "Run `everlog setup` again for this host."


def run(arguments: Sequence[str]) -> None:
    """Handle `EVENT [OPTIONS]`, with the host's JSON on standard input. Failures are reported, never raised."""
    hook = _Hook(arguments)
    worker = _start_thread(hook.work)
    while worker.is_alive() and (left := hook.deadline - time.monotonic()) > 0:
        worker.join(left)
    late = [f"{failure_log.TIMED_OUT} while {hook.doing}. {_CATCHES_UP}"] if worker.is_alive() else []
    problems = list(dict.fromkeys([*hook.reply.problems, *sorted(hook.store_problems)]))
    output: Json = {}
    if hook.reply.context:
        output["hookSpecificOutput"] = {"hookEventName": hook.event, "additionalContext": hook.reply.context}
    if problems or late:
        recorder = _start_thread(lambda: hook.record(late + problems))
        recorder.join(max(hook.deadline - time.monotonic(), 0) + _RECORD_SECONDS)
    # A slow machine would otherwise add a warning to every prompt. `everlog doctor` tells of it.
    if shown := problems + ([] if hook.event in PROMPT_EVENTS else late):
        output["systemMessage"] = f"everlog's {hook.event} hook: {shown[0]} See `everlog status`."
    if output:
        print(json.dumps(output), flush=True)


class _Hook:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._options: dict[str, str] = {}
        self._location: str | None = None
        self.event = next((word for word in arguments if word in HANDLERS), "unknown")
        self.doing = "opening the store"
        self.reply = Reply()
        self.store_problems: set[str] = set()
        """The store's own set, so that what it met is told even if the work then fails or runs out of time."""
        self._extend()

    def work(self) -> None:
        try:
            self._handle()
        except EverlogError as error:
            self.reply.problems.append(str(error))
        except Exception as error:  # noqa: BLE001 - whatever went wrong, the user's turn goes on
            self.reply.problems.append(f"It met {_type_and_place(error)}. Please report that as a bug.")

    def record(self, problems: Sequence[str]) -> None:
        try:
            for problem in problems:
                failure_log.record(self._location, self._options.get("--host", ""), self.event, problem)
        except OSError as error:
            print(f"everlog: the failure could not be recorded: {error}", file=sys.stderr, flush=True)

    def _handle(self) -> None:
        try:
            pairs, words = getopt.gnu_getopt(list(self._arguments), "", _OPTIONS)
        except getopt.GetoptError as error:
            raise EverlogError(f"Its command is wrong: {error}. {_RUN_SETUP}") from None
        options = self._options = dict(pairs)
        timeout = _PRECOMPACT_LOCK_SECONDS if self.event == "PreCompact" else _LOCK_SECONDS
        with closing(open_store(options.get("--store"), options.get("--space"), timeout=timeout)) as store:
            self._location = store.location
            if words != [self.event] or self.event not in HANDLERS:
                raise EverlogError(f"Its command must name one of {', '.join(HANDLERS)}. {_RUN_SETUP}")
            audience = check_level(options.get("--audience", "private"), "audience")
            self.doing = "waiting for the host's input"
            given = _read_input()
            if given is None:
                return
            self._note_run(host := options.get("--host", ""))
            self.doing, self.store_problems = "reading the transcript or using the store", store.problems
            HANDLERS[self.event](HookCall(store, audience, host, given, self.reply, self._extend))

    def _note_run(self, host: str) -> None:
        try:
            failure_log.note_run(host, self.event)
        except OSError as error:
            print(f"everlog: the run could not be noted for `everlog doctor`: {error}", file=sys.stderr, flush=True)

    def _extend(self) -> None:
        self.deadline = time.monotonic() + _WORK_SECONDS


def _read_input() -> Json | None:
    """None for Cursor, which runs Claude Code's hooks unasked, and so gets no memory and no error."""
    data = sys.stdin.buffer.read(_MAX_INPUT_BYTES)
    try:
        given = json.loads(data)
    except (ValueError, RecursionError):
        given = None
    if isinstance(given, dict) and "cursor_version" in given:
        return None
    if not isinstance(given, dict) or not isinstance(given.get("session_id"), str) or not given["session_id"]:
        raise EverlogError(
            f"Its input is not a JSON object with a session_id, of under {_MAX_INPUT_BYTES >> 20} MB. "
            "Check that `everlog setup` registered it, and update everlog."
        )
    return given


def _type_and_place(error: BaseException) -> str:
    """The kind of an error and its place. Its message may quote the conversation."""
    import traceback

    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return f"{type(error).__name__} at {os.path.basename(frame.f_code.co_filename)}:{line}"


def _start_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
