"""Reads the inspector's pages as a visitor does, and fills a store with something on each."""

from contextlib import closing
from datetime import timedelta
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlsplit

from everlog.core import records
from everlog.store import open_store
from tests.support import talk

ORIGIN = "http://127.0.0.1:8000"
HOSTILE = (
    '</textarea></pre></title>"\'><script>window.ran=1</script><img class=planted src=/planted onerror="window.ran=1">'
    " [link](javascript:window.ran=1) ![image](/planted) {{ 7*7 }}"
)
ODD_ID = '#a/b?c=d&e #1 100% "><b class=planted> 日本'


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.url, self.tags, self._texts = response.status_code, str(response.url), [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._texts).split())
        self.links = [attributes["href"] for tag, attributes in self.tags if tag == "a"]
        self.refs = [dict(parse_qsl(urlsplit(link).query))["ref"] for link in self.links if link.startswith("/ref?")]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)


def crawl(visit, each=3):
    """Follow links from the overview and a search, and yield the first few pages of each kind."""
    waiting, seen = ["/", "/search?q=script"], {}
    for link in waiting:
        address = urlsplit(link)
        fields = dict(parse_qsl(address.query))
        kind = seen.setdefault((address.path, *fields, fields.get("ref", "")[:4]), set())
        if address.path and address.query not in kind and len(kind) < each:
            kind.add(address.query)
            yield (page := visit(link))
            waiting += page.links


def fill(memory, location, text=HOSTILE, id=ODD_ID):
    """Put `text` wherever text can be stored. Return the note that has links, a conflict and a history."""
    reason = memory.remember(f"Auditors come in March. {text}", pin=True)
    memory.remember(f"Round refunds up. {text}", key="rounding")
    note = memory.remember(f"Round refunds down. {text}", key="rounding", why=text, links={"reason": reason.ref})
    memory.remember(f"Round refunds never. {text}", project="<b class=planted>")
    memory.remember(f"Staging is on port 5433. {text}", at=records.now() - timedelta(days=900))
    session = memory.session(id, window=2_500, project="<b class=planted>")
    session.add(talk.user(text), speaker="<b class=planted>")
    talk.work(session, "openai", 6)
    session.extend(talk.step("openai", text, {"path": text}, f"{text}\0\ud800\u202e" + "w" * 400))
    session.context()
    with closing(open_store(location)) as store:
        store.write("vault/a #1 & b.md", f"# Plan\n\n{text} [[{note.ref}]]".encode(), expected=None)
    session.call("memory_write", {"path": "journal", "text": text})
    memory.session("unfitted").extend([talk.user(text), *talk.turn("openai", text)])
    for number in range(3):
        planted = "<img class=planted src=/planted>" if text == HOSTILE else text
        said = f"I'm allergic to {planted} nuts. Always run the linter with {planted} before you commit."
        memory.session(f"{id} {number}").extend([talk.user(said), *talk.turn("openai", "Noted.")])
    memory.consolidate()
    return note
