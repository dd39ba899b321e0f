import json
import subprocess
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from everlog import EverlogError, Memory
from everlog.core.settings import SearchSettings

KEY = "ghp_" + "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"
SYNONYMS = {"automobile": "car"}


class Toy:
    """Counts hashed words, and knows one synonym."""

    def __init__(self, size=64, salt=0, fail_after=None):
        self.size, self.salt, self.fail_after, self.seen = size, salt, fail_after, []

    def __call__(self, texts):
        if self.fail_after is not None and len(self.seen) >= self.fail_after:
            raise ConnectionError("it is down")
        self.seen += texts
        return [self.vector(text) for text in texts]

    def vector(self, text):
        places = [zlib.crc32(SYNONYMS.get(word, word).encode(), self.salt) % self.size for word in text.split()]
        return [places.count(place) for place in range(self.size)]

    @property
    def crates(self):
        return [text for text in self.seen if text.startswith("crate")]


def texts(memory, query):
    return [hit.text for hit in memory.search(query)]


@pytest.fixture
def crates(memory):
    memory.session("a").extend({"role": "user", "content": f"crate {n}"} for n in range(200))
    memory.session("b").add({"role": "user", "content": "red car"})


@pytest.mark.usefixtures("either_size")
def test_the_default_model_finds_by_meaning_and_knows_when_nothing_fits(location, say):
    pytest.importorskip("onnxruntime", reason="The default model's runtime has no wheel for this Python or system.")
    for text in ("I own a Toyota Corolla.", "My sister lives in Lisbon.", "Deploys go out on Tuesdays.", "我喜欢咖啡"):
        say(text)
    with Memory(location, embedder=SearchSettings().embedder) as memory:
        assert texts(memory, "What car do I drive?") == ["I own a Toyota Corolla."]
        assert texts(memory, "What is the boiling point of tungsten?") == texts(memory, "明天下雨吗") == []


def test_adding_never_embeds(location):
    with Memory(location, embedder=(toy := Toy())) as memory:
        session = memory.session("a")
        session.add({"role": "user", "content": "red car"})
        session.context()
        assert toy.seen == []
        assert texts(memory, "automobile") == ["red car"]


@pytest.mark.usefixtures("crates", "either_size")
def test_a_change_of_model_is_noticed_even_at_the_same_size(location, caplog):
    for toy, embeds in [(Toy(), 200), (Toy(), 0), (Toy(size=96), 200), (Toy(size=96, salt=1), 200)]:
        with Memory(location, embedder=toy) as memory:
            memory.sync()
            assert (len(toy.crates), texts(memory, "automobile")[0]) == (embeds, "red car")
    assert caplog.text.count("The embedder has changed") == 2


@pytest.mark.usefixtures("crates")
def test_two_models_on_one_store_never_mix_their_vectors(location):
    with Memory(location, embedder=Toy()) as one, Memory(location, embedder=Toy(salt=1)) as two:
        assert [texts(memory, "automobile")[0] for memory in (one, two, one, two)] == ["red car"] * 4


@pytest.mark.usefixtures("crates")
def test_embedding_resumes_after_a_failure_and_keywords_work_meanwhile(location, caplog):
    with Memory(location, embedder=(first := Toy(fail_after=30))) as memory:
        with pytest.raises(EverlogError, match="it is down"):
            memory.sync()
        assert texts(memory, "crate 7")[0] == texts(memory, "7")[0] == "crate 7"
    assert caplog.text.count("keywords alone") == 1
    with Memory(location, embedder=(second := Toy())) as memory:
        memory.sync()
    assert first.crates
    assert len(first.crates + second.crates) == 200


@pytest.mark.usefixtures("crates")
def test_a_search_leaves_a_long_backlog_to_a_thread_that_close_ends(location, monkeypatch):
    monkeypatch.setattr("everlog.search.vectors._FOREGROUND_SECONDS", 0)
    with Memory(location, embedder=(toy := Toy())) as memory:
        assert texts(memory, "7")[0] == "crate 7"
        for thread in threading.enumerate():
            if thread.name == "everlog-embedding":
                thread.join(30)
        assert len(toy.crates) == 200
    assert "everlog-embedding" not in [thread.name for thread in threading.enumerate()]


def test_an_edit_embeds_only_what_changed(folder):
    folder.mkdir()
    with Memory(folder, embedder=(toy := Toy())) as memory:
        for text in ("- crate one\n- crate two\n", "- crate new\n- crate one\n- crate two\n"):
            (folder / "MEMORY.md").write_text(text)
            memory.sync()
        assert sorted(toy.crates) == ["crate new", "crate one", "crate two"]
        assert memory.search("two")[0].line == 3


@pytest.mark.parametrize("lacking", ["files", "onnxruntime"])
def test_with_no_model_search_runs_on_keywords_and_says_so_once(location, say, tmp_path, monkeypatch, caplog, lacking):
    if lacking == "onnxruntime":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    say("red car")
    with Memory(location, embedder=str(tmp_path)) as memory:
        memory.sync()
        assert texts(memory, "car") == texts(memory, "red") == ["red car"]
    assert caplog.text.count("keywords alone") == 1


@pytest.mark.parametrize("answer", [None, [], [[1.0], [1.0, 2.0]], [[float("nan")]] * 8])
def test_an_embedder_that_gives_no_vectors_is_named(location, say, answer):
    say("red car")
    with Memory(location, embedder=lambda texts: answer) as memory, pytest.raises(EverlogError, match="embedder"):
        memory.sync()


def test_an_endpoint_gets_no_secret_no_local_record_and_no_key_of_anothers(folder, monkeypatch):
    toy, keys = Toy(), set()

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            keys.add(self.headers["Authorization"])
            vectors = toy(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"])
            self.send_response(200)
            self.end_headers()
            data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
            self.wfile.write(json.dumps({"data": data[::-1]}).encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.delenv("EVERLOG_EMBEDDER")
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-alone")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            folder.mkdir()
            url = f"http://127.0.0.1:{server.server_port}/v1"
            (folder / "everlog.toml").write_text(f'[search]\nembedder = "openai:toy"\nembedder_url = "{url}"\n')
            with Memory(folder, audience="local") as memory:
                memory.session("diary").add({"role": "user", "content": "my diagnosis"})
                memory.session("open", audience="private").extend(
                    {"role": "user", "content": text} for text in ("red car", f"token {KEY}")
                )
                assert texts(memory, "automobile")[0] == "red car"
                assert "my diagnosis" in memory.session("later").call("memory_search", {"query": "diagnosis"})
                memory.search(f"where is {KEY}")
        finally:
            server.shutdown()
    assert "token [secret]" in toy.seen
    assert not any(KEY in text or "diagnosis" in text for text in toy.seen)
    assert keys == {None}


def test_a_local_model_still_embeds_once_python_has_begun_to_exit():
    program = """if True:
        import atexit
        from everlog.models.embedder import OnnxModel

        class Lengths(OnnxModel):
            def __init__(self):
                self._vector = len

        atexit.register(lambda: print(Lengths()(["one", "three"])))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[3, 5]\n", "")
