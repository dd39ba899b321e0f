"""The same conversation in any format."""

import itertools
import json

_serial = itertools.count()


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def turn(format, text=None, calls=(), think=False):
    """The messages of one model turn. `calls` holds (id, name, arguments)."""
    seal = f"sealed-{next(_serial)}"
    if format == "openai":
        listed = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a in calls
        ]
        return [{"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})]
    if format == "anthropic":
        content = [{"type": "thinking", "thinking": "Let me see.", "signature": seal}] * think
        content += [{"type": "text", "text": text}] * bool(text)
        content += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        return [{"role": "assistant", "content": content}]
    items = [{"type": "reasoning", "id": seal, "summary": [], "encrypted_content": seal}] * think
    items += [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text, "annotations": []}]}
    ] * bool(text)
    return items + [{"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)} for i, n, a in calls]


def results(format, *answers):
    """The messages that answer calls. Each answer is (id, text)."""
    if format == "openai":
        return [{"role": "tool", "tool_call_id": i, "content": text} for i, text in answers]
    if format == "anthropic":
        return (
            [user([{"type": "tool_result", "tool_use_id": i, "content": text} for i, text in answers])]
            if answers
            else []
        )
    return [{"type": "function_call_output", "call_id": i, "output": text} for i, text in answers]


def step(format, name, arguments, output, id=None, think=False):
    id = id or f"call_{next(_serial)}"
    return turn(format, calls=[(id, name, arguments)], think=think) + results(format, (id, output))


def listing(name, lines=40):
    """Tool output that looks like source code."""
    return "\n".join(f"def {name}_step_{n}(value): return value * {n}  # line {n} of {name}" for n in range(lines))


def work(session, format, steps, lines=40):
    """Read `steps` files, fitting the context before each as an agent loop does."""
    for n in range(steps):
        session.context()
        session.extend(step(format, "read", {"path": f"src/part{n}.py"}, listing(f"part{n}", lines)))
