"""The loops in the README and the docs, through the real SDKs against a server that enforces the providers' rules."""

import re
import runpy
from pathlib import Path

import pytest

from everlog import Memory
from tests.support import rules, talk
from tests.support.provider import Provider

ROOT = Path(__file__).parents[2]
PAGES = [(ROOT / page).read_text(encoding="utf-8") for page in ("README.md", "docs/library.md")]
LOOPS = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page, re.S) if "input(" in code]


def model(messages):
    last = rules.text(messages[-1])
    if found := re.search(r"listens on port (\d+)", last) if "<everlog-found>" in last else None:
        return f"It is {found[1]}."
    return ("memory_search", {"query": "gateway port"}) if "Which port" in rules.text(messages[-2:]) else "Noted."


@pytest.mark.parametrize(("code", "format"), list(zip(LOOPS, rules.FORMATS, strict=True)), ids=rules.FORMATS)
def test_the_loop_outgrows_its_window_and_fetches_back_a_detail(location, monkeypatch, capsys, code, format):
    pasted = [talk.listing(f"log{n}", 300) for n in range(7)]
    pasted[1] = f"{talk.listing('a', 150)}\n10:15:07 [gateway] listens on port 48213\n{talk.listing('b', 150)}"
    typed = iter([*pasted, "Which port was it?", ""])
    with Provider(model, window=28_000) as provider:
        for name in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
            monkeypatch.setenv(f"{name}_API_KEY", "dummy")
        monkeypatch.setenv("EVERLOG_STORE", location)
        exec(code, {"input": lambda prompt: next(typed)})
    assert capsys.readouterr().out.endswith("It is 48213.\n") and not provider.refusals
    assert "48213" not in rules.text(provider.requests[6]) and len(provider.requests[0]["tools"]) == 8
    with Memory(location) as memory:
        assert memory.session("billing").status().compactions > 0


def test_the_demo_recovers_a_dropped_line(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert runpy.run_path(str(ROOT / "examples/demo.py"))["main"]() == 0
    assert re.search(r"▲.*Compactions +[1-9].*has left the context.*<everlog-found>", capsys.readouterr().out, re.S)
