from contextlib import closing
from dataclasses import replace
from pathlib import Path

from everlog.core.records import Record
from everlog.log import space_logs
from everlog.log.events import Event, Message, Rewind, decode, encode
from everlog.log.session_log import LiveReader, SessionLog, latest_sessions
from everlog.store import open_store
from tests.support import talk

RELEASED = Path(__file__).parents[1] / "release/format-1"


def test_every_released_record_has_a_type_and_encodes_to_what_it_said():
    def said(record):
        return record.kind, {key: value for key, value in record.body.items() if value}, record.head

    store = open_store(RELEASED)
    others = (space_logs.history_log(store), space_logs.erasure_log(store), space_logs.spend_log(store))
    events = [event for log in (*latest_sessions(store), *others) for event in log.read()]
    assert len({type(event) for event in events}) > 15 and Event not in map(type, events)
    assert [said(encode(event)) for event in events] == [said(event.stored) for event in events]


def test_kinds_and_keys_of_a_later_version_survive_a_change():
    unknown, extended = Record("later", {"x": 1}), Record("rewind", {"to": 2, "why": "edited"})
    assert encode(decode(unknown)) == unknown
    assert encode(replace(decode(extended), to=1)).body == {"to": 1, "why": "edited"}


def test_reading_forwards_and_backwards_agree_on_what_rewinds_abandoned(memory, location):
    session = memory.session("s")
    for rewind_to, added in ((None, 4), (2, 2), (5, 1), (1, 2)):
        if rewind_to:
            session.rewind(f"#{rewind_to}")
        session.extend([talk.user("Hello.")] * added)
    with closing(open_store(location)) as store:
        log = SessionLog(store, "s")
        forwards = [event for event in LiveReader(log, log.head()).after(0) if not isinstance(event, Rewind)]
        assert [event.number for event in forwards if isinstance(event, Message)] == [1, 8, 9]
        assert [message.number for message in log.messages_back()] == [9, 8, 1]
        assert log.abandoned(range(1, 10)) == {2, 3, 4, 5, 6, 7}
