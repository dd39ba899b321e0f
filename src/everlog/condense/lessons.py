"""The model names the common cause of several alike mistakes, as an inferred note that cites them."""

from everlog.condense import checks
from everlog.condense.checks import RejectedError
from everlog.condense.client import ModelClient
from everlog.core.escaping import one_line, quoted
from everlog.core.times import local_day
from everlog.core.visibility import Reader
from everlog.notes.notebook import Notebook
from everlog.search.knowledge import Knowledge
from everlog.search.searcher import Searcher
from everlog.search.suggestions import Group
from everlog.store import ERASURES, Store

_MOST_GROUPS, _MOST_REPORTS = 5, 8
_LESSON_TOKENS, _LESSON_CHARACTERS = 120, 500


def draw_lessons(store: Store, notebook: Notebook, searcher: Searcher, client: ModelClient) -> None:
    """Each group is asked about once. Raise `RejectedError` if an answer was of no use, once the others are done."""
    knowledge, erasures = Knowledge(store, searcher, Reader("local")), store.head(ERASURES)
    rejection = None
    groups = (group for group in knowledge.mistakes() if client.reader.may_see(group.privacy))
    for group in list(groups)[:_MOST_GROUPS]:
        try:
            lesson = _ask(client, group)
        except RejectedError as error:
            rejection = error
            continue
        with store.lock("erase"):
            if store.head(ERASURES) != erasures:  # The reports may be gone. The next run reads them afresh.
                return
            if lesson:
                _keep(notebook, lesson, group)
            knowledge.settle(group)
    if rejection:
        raise rejection


def _ask(client: ModelClient, group: Group) -> str | None:
    reports = group.occasions[:_MOST_REPORTS]
    material = "\n".join(f"{local_day(each.passage.entry.at)}\n{quoted(one_line(each.text, 400))}" for each in reports)

    def read(answer: str) -> str | None:
        if checks.is_no_reply(answer):
            return None
        checks.check_prose(answer, None, client.count)
        if len(answer) > _LESSON_CHARACTERS:
            raise RejectedError("it is too long")
        return " ".join(answer.split())

    return client.ask("lesson", material, _LESSON_TOKENS, read)


def _keep(notebook: Notebook, lesson: str, group: Group) -> None:
    entries = [each.passage.entry for each in group.occasions[:_MOST_REPORTS]]
    refs, reader = [entry.ref for entry in entries], Reader(group.privacy, None, entries[0].project, entries[0].agent)
    why = f"It went wrong {len(group.occasions)} times: {', '.join(refs)}."
    links = {"reason": [ref for ref in refs if ref.startswith("note:")]}
    notebook.remember(lesson, reader, author="agent", kind="lesson", why=why, links=links)
