"""Replays an agent run through a small window, then fetches back a detail that compaction dropped.

    python examples/demo.py [RUN]

With no RUN, a scripted agent makes one by reading everlog's own source with real tools.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

from everlog import Memory
from everlog.cli import run as everlog

SOURCE = Path(__file__).resolve().parents[1] / "src" / "everlog"
WINDOW = 16_000
REQUESTS = {
    "store": "Review how everlog stores things, file by file. Do not change the source; keep findings in review.md.",
    "formats": "Now the message formats. From now on, report sizes in lines, never in bytes.",
    "context": "Last, the code that builds the context.",
}


def scripted_run(desk):
    """The messages of an agent that follows a script. Its tools really run."""
    tools = {
        "list_files": lambda path: "\n".join(f"{path}/{file.name}" for file in sorted((SOURCE / path).glob("*.py"))),
        "read_file": lambda path: (SOURCE / path).read_text(encoding="utf-8"),
        "write_file": lambda path, text: f"Wrote {(desk / path).write_text(text, encoding='utf-8')} characters.",
    }
    messages = [{"role": "system", "content": "You review code. Read before you judge."}]

    def use(name, **arguments):
        call = {
            "id": f"call_{len(messages)}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": tools[name](**arguments)})
        return messages[-1]["content"]

    findings = []
    for folder, request in REQUESTS.items():
        messages.append({"role": "user", "content": request})
        sizes = {path: use("read_file", path=path).count("\n") for path in use("list_files", path=folder).splitlines()}
        longest = max(sizes, key=sizes.get)
        findings.append(f"{folder}/ has {len(sizes)} files. The longest is {longest}, at {sizes[longest]} lines.")
        use("write_file", path="review.md", text="\n".join(findings))
        messages.append({"role": "assistant", "content": f"{findings[-1]} What next?"})
    return messages


def dropped_line(memory, session):
    """The first tool output with a distinctive line that the context no longer holds."""
    shown = json.dumps(session.context(), ensure_ascii=False)
    for number in range(1, session.status().messages + 1):
        message = memory.get(f"{session.id}#{number}")
        for line in map(str.strip, message.text.splitlines() if message.role == "tool" else ()):
            if re.fullmatch(r"[^\"\\]{60,120}", line) and len(line.split()) > 7 and line not in shown:
                return line
    return None


def main(run=None):
    os.environ.setdefault("EVERLOG_EMBEDDER", "none")  # Keywords are enough here, and need no download.
    scratch = tempfile.mkdtemp(prefix="everlog-demo-")  # It stays, for `everlog explain` and `everlog ui`.
    store = Path(scratch, "store")
    if run is None:
        run = Path(scratch, "code-review.json")
        run.write_text(json.dumps(scripted_run(Path(scratch))), encoding="utf-8")
    if failed := everlog(["replay", str(run), "--window", str(WINDOW), "--store", str(store)]):
        return failed
    with Memory(store) as memory:
        session = memory.session("replay-1")
        line = dropped_line(memory, session)
        if line is None:
            print("The whole run fits in the window, so nothing was dropped.")
            return 0
        query = " ".join(line.split()[1:-1])
        found = session.call("memory_search", {"query": query, "limit": 1})
        print(f"This line of tool output has left the context:\n\n    {line}\n")
        print(f"The agent calls memory_search({query!r}), and gets:\n\n{found}")
        return 0 if query in found else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
