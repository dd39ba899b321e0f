import re
import socket
import subprocess
import sys
from pathlib import Path

from everlog import Memory
from tests.release.surface import surface

PROMISED = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()


def test_all_that_was_promised_is_still_there():
    assert sorted(set(PROMISED) - set(surface())) == [], "This breaks programs that were written against a release."


def test_nothing_is_promised_by_accident():
    assert sorted(set(surface()) - set(PROMISED)) == [], "If it is meant to last, add it to surface.txt."


def test_opening_a_store_and_adding_load_no_heavy_package(folder):
    script = """
import sys
from everlog import Memory
Memory(sys.argv[1]).session("s").add({"role": "user", "content": "Hello"})
print({"numpy", "tiktoken", "onnxruntime", "markdown_it", "yaml", "mcp", "cyclopts", "rich"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True).strip() == "set()"


def test_with_no_network_search_goes_on_at_once_and_says_so_in_one_line(folder, tmp_path, monkeypatch):
    with Memory(folder) as memory:
        memory.remember("Indent with spaces.")
    monkeypatch.delenv("EVERLOG_EMBEDDER")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    with socket.socket() as closed:  # Bound but not listening, so it refuses.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        command = [sys.executable, "-m", "everlog", "search", "indent", "--store", folder]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Indent with spaces." in done.stdout and re.fullmatch("Search runs on keywords alone.*\n", done.stderr)
