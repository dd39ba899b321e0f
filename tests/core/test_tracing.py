"""Spans and debug lines, as an application's own exporter and log handler get them."""

import logging
import subprocess
import sys

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from everlog import AsyncMemory, Memory
from tests.support import talk


@pytest.fixture
def exported(monkeypatch):
    """Gives the finished spans. `set_tracer_provider` cannot be undone, so the global is set for this test alone."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def test_spans_nest_under_the_applications_and_hold_no_text(location, exported):
    async def application():
        async with AsyncMemory(location) as memory:
            await (await memory.session("earlier")).add({"role": "user", "content": "My quokka is called Biscuit."})
            chat = await memory.session("chat", window=2_000, reserve=0)
            await chat.extend(
                [{"role": role, "content": talk.listing("quokka", 80)} for role in ["user", "assistant"] * 3]
            )
            await chat.add({"role": "user", "content": "What is my quokka called?"})
            with trace.get_tracer("shop").start_as_current_span("request"):
                await chat.context()
                return len(await memory.search("quokka"))

    found = anyio.run(application)
    spans = {each.name.removeprefix("everlog."): each for each in exported()}
    names = {each.context.span_id: name for name, each in spans.items()}
    parents = {name: names[each.parent.span_id] for name, each in spans.items() if each.parent}
    assert parents == {"context": "request", "compaction": "context", "recall": "context", "search": "request"}
    compaction, context = spans["compaction"].attributes, spans["context"].attributes
    assert compaction["everlog.tokens"] <= context["everlog.tokens"] <= 2_000 < compaction["everlog.tokens_before"]
    assert (compaction["everlog.reason"], context["everlog.session"]) == ("full", "chat")
    assert spans["search"].attributes["everlog.hits"] == found > 0
    assert "quokka" not in "".join(each.to_json() for each in exported())


def test_a_failed_model_call_is_traced_by_its_errors_type_alone(location, exported):
    def model(messages):
        raise TimeoutError(f"No answer to {messages}")

    with Memory(location, model=model) as memory:
        chat = memory.session("chat", window=2_000, reserve=0)
        for role in ["user", "assistant"] * 4:
            chat.add({"role": role, "content": talk.listing("quokka", 80)})
            chat.context()
    call = next(each for each in exported() if each.name == "everlog.model")
    assert not call.status.is_ok and call.attributes["error.type"] == "TimeoutError"
    assert call.attributes["everlog.job"] in ("observe", "flush", "distil") and "quokka" not in call.to_json()


def test_a_program_that_does_not_use_opentelemetry_never_imports_it(folder):
    program = """if True:
        import sys, everlog
        with everlog.Memory(sys.argv[1]) as memory:
            (chat := memory.session("chat")).add({"role": "user", "content": "Which port does the gateway use?"})
            print(len(chat.context()), len(memory.search("gateway")), "opentelemetry" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program, folder], text=True).split() == ["1", "1", "False"]


def test_debug_lines_say_why_by_ref_and_quote_nothing(memory, caplog):
    caplog.set_level(logging.DEBUG, "everlog.recall")
    said = ["The Lisbon gateway listens on port 48213.", "Restart the Lisbon gateway on its port.", "Lisbon is sunny."]
    for number, text in enumerate(said):
        memory.session(f"earlier-{number}").add({"role": "user", "content": text})
    chat = memory.session("chat")
    for prompt in ("Which port does the Lisbon gateway listen on?", "yes"):
        chat.add({"role": "user", "content": prompt})
        chat.context()
    assert "Recalled earlier-0#1: a message that matches the prompt" in caplog.text
    assert "Left out earlier-2#1: its confidence is only 0." in caplog.text
    assert "The prompt has no subject" in caplog.text and "Lisbon" not in caplog.text
