import io
import json
import subprocess
import sys

import pytest

from everlog.integrations.hosts.hooks import hook
from tests.importing.samples import as_bytes, claude

WITHOUT_DEADLINE = """
from everlog.__main__ import main
from everlog.integrations.hosts.hooks import hook
hook._WORK_SECONDS = 60
main()
"""
"""The command, with time to spare on a busy machine."""


class Host:
    """Writes a transcript as Claude Code does, and runs hooks on it."""

    def __init__(self, folder, store, run_here, session):
        self.store, self.session, self._run_here = store, session, run_here
        self.project = folder / "billing app"
        (self.project / ".git").mkdir(parents=True, exist_ok=True)
        self.path, self.count = folder / f"{session}.jsonl", 0

    def says(self, *contents, role="user", **fields):
        numbered = enumerate(contents, self.count + 1)
        with self.path.open("ab") as file:
            file.write(as_bytes(claude(n, each, role, sessionId=self.session, **fields) for n, each in numbered))
        self.count += len(contents)

    def uses(self, tool, arguments, result):
        id = f"call{self.count}"
        self.says([{"type": "tool_use", "id": id, "name": tool, "input": arguments}], role="assistant")
        self.says([{"type": "tool_result", "tool_use_id": id, "content": result}])

    def given(self, **fields):
        given = {"session_id": self.session, "transcript_path": str(self.path), "cwd": str(self.project / "src")}
        return json.dumps(given | fields, ensure_ascii=False).encode()

    def answer(self, event, *options, **fields):
        return self._run_here([event, "--store", self.store, *options], self.given(**fields))

    def hook(self, event, *options, **fields):
        """The text that a hook injects, which must not fail."""
        answer = self.answer(event, *options, **fields)
        assert "systemMessage" not in answer
        return answer.get("hookSpecificOutput", {}).get("additionalContext", "")

    def compact(self):
        assert self.answer("PreCompact") == {}
        return self.hook("SessionStart", source="compact")

    def process(self, *arguments, deadline=True, **options):
        command = [
            sys.executable,
            *(["-m", "everlog"] if deadline else ["-c", WITHOUT_DEADLINE]),
            "hook",
            *arguments,
            "--store",
            self.store,
        ]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)


@pytest.fixture
def run_here(monkeypatch, capsys):
    """Runs a hook in this process with its deadlines lifted, to test what it does. test_deadlines.py keeps them."""
    monkeypatch.setattr(hook, "_WORK_SECONDS", 60)
    monkeypatch.setattr("everlog.integrations.hosts.hooks.handlers._CAPTURE_SECONDS", 60)
    monkeypatch.setattr("everlog.integrations.hosts.hooks.handlers._SHORT_CAPTURE_SECONDS", 60)

    def run(arguments, data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        capsys.readouterr()
        hook.run(arguments)
        return json.loads(capsys.readouterr().out or "{}")

    return run


@pytest.fixture
def new_host(tmp_path, location, run_here):
    return lambda session: Host(tmp_path, location, run_here, session)


@pytest.fixture
def host(new_host):
    return new_host("s1")
