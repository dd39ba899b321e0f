"""What everlog does at each of a host's events. Heavy parts are imported only by the events that use them."""

import time
from collections.abc import Callable

from everlog.formats.content import string
from everlog.integrations.hosts.hooks.call import MAX_CONTEXT_BYTES, HookCall
from everlog.integrations.hosts.sessions import record_prompt
from everlog.integrations.importing.projects import branch_of

_MAX_CONTEXT_TOKENS = MAX_CONTEXT_BYTES // 3
"""`tokens.estimate` counts three bytes as a token."""
_CAPTURE_SECONDS, _SHORT_CAPTURE_SECONDS = 0.6, 0.2
"""What is not captured in this time is left for the next hook. A hook that also injects text gets the shorter."""


def _session_start(call: HookCall) -> None:
    with call.reporting_errors():
        call.capture(time.monotonic() + _SHORT_CAPTURE_SECONDS)
    if call.input.get("source") != "compact":
        _hand_over(call)
    elif not call.is_subagents_compaction():
        _restore(call)


def _hand_over(call: HookCall) -> None:
    from everlog.browse.handoff import handoff

    branch = branch_of(string(call.input.get("cwd")))
    call.inject(handoff(call.space, call.reader, _MAX_CONTEXT_TOKENS, is_asked=False, branch=branch))


def _restore(call: HookCall) -> None:
    from everlog.integrations.hosts.hooks.restore import restored

    call.inject(restored(call.space, call.log, call.reader, _MAX_CONTEXT_TOKENS), compacted=True)


def _user_prompt_submit(call: HookCall) -> None:
    _open_turn(call)
    _recall(call)


def _before_agent(call: HookCall) -> None:
    """The prompt event of Gemini CLI and OpenCode. It also does what other hosts have SessionStart for."""
    _open_turn(call)
    if not (call.log.head().messages or call.is_subagent):
        _hand_over(call)
        call.extend()
    _restore_if_due(call)
    if not call.is_subagent:
        with call.reporting_errors():
            record_prompt(call.log.session)
        _recall(call)


def _after_tool(call: HookCall) -> None:
    _post_tool_use(call)
    _restore_if_due(call)


def _restore_if_due(call: HookCall) -> None:
    """For a host with no event after a compaction that can add to the model's context."""
    if call.awaits_restoring():
        _prepare(call)
        _restore(call)
        call.extend()


def _open_turn(call: HookCall) -> None:
    with call.reporting_errors():
        call.open_session(call.log)  # It tells the MCP server of a transcript that may not exist yet.
        call.capture(time.monotonic() + _SHORT_CAPTURE_SECONDS)


def _recall(call: HookCall) -> None:
    if call.space.settings.recall.enabled and call.settings.recall:
        from everlog.integrations.hosts.hooks.recall import recall

        try:
            found = recall(call.space, call.log, call.reader, string(call.input.get("prompt")), _MAX_CONTEXT_TOKENS)
        finally:
            call.space.searcher.close()
        if found and (refs := found.refs):
            call.inject(found.text, refs, reasons=found.reasons)
            if any(ref.startswith("note:") for ref in refs) and not call.reply.problems:
                call.space.notebook.used(refs)


def _pre_compact(call: HookCall) -> None:
    call.check_transcript(may_be_absent=False)
    call.capture(None)
    call.capture_subagents(None)
    if call.log.head().messages and not call.is_subagents_compaction():
        _prepare(call)


def _prepare(call: HookCall) -> None:
    from everlog.integrations.hosts.hooks.restore import prepare

    prepare(call.space, call.log, call.settings, _MAX_CONTEXT_TOKENS, call.extend)


def _post_tool_use(call: HookCall) -> None:
    call.capture(time.monotonic() + _CAPTURE_SECONDS)


def _stop(call: HookCall) -> None:
    call.check_transcript(may_be_absent=True)  # A host can be told to keep none.
    call.capture_answer("transcript_path", deadline := time.monotonic() + _CAPTURE_SECONDS)
    call.capture_subagents(deadline)


def _subagent_stop(call: HookCall) -> None:
    call.capture_answer("agent_transcript_path", time.monotonic() + _CAPTURE_SECONDS)


def _session_end(call: HookCall) -> None:
    from everlog.context.flush import flush_rest

    call.capture(deadline := time.monotonic() + _CAPTURE_SECONDS)
    call.capture_subagents(deadline)
    flush_rest(call.space, call.log.session, call.extend)


HANDLERS: dict[str, Callable[[HookCall], None]] = {
    "SessionStart": _session_start,
    "UserPromptSubmit": _user_prompt_submit,
    "PostToolUse": _post_tool_use,
    "Stop": _stop,
    "SubagentStop": _subagent_stop,
    "PreCompact": _pre_compact,
    "SessionEnd": _session_end,
    "BeforeAgent": _before_agent,
    "AfterTool": _after_tool,
    "AfterAgent": _stop,
}
PROMPT_EVENTS = ("UserPromptSubmit", "BeforeAgent")
