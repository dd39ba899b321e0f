"""What is particular to PostgreSQL. The contract and behaviour tests run there too."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import count

import numpy as np
import pytest

from everlog import EverlogError, Memory
from everlog.core.errors import BusyError, ConflictError
from everlog.core.records import Record
from everlog.search.index.indexes import open_index
from everlog.store import open_store

LOG = "sessions/a"


def said(text):
    return {"role": "user", "content": text}


def event(text):
    return Record("message", {"message": said(text)}, origin="user")


def texts(store):
    return [each.body["message"]["content"] for each in store.read(LOG)]


@pytest.fixture
def sql(postgres):
    import psycopg

    with psycopg.connect(postgres, autocommit=True) as connection:
        yield connection.execute


def packet(kind, body):
    return kind + (len(body) + 4).to_bytes(4) + body


class Relay:
    """Passes bytes to the server, and hangs up once on the first statement that holds `word`."""

    def __init__(self, server):
        self.word, self.delivers, self.meanwhile = None, True, lambda: None
        self.refusals = 0
        """How many connections are still to be turned away, as by a server that is starting."""
        self._server, self.listener = server, socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self.listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        if self.refusals:
            self.refusals -= 1
            with client:
                client.recv(65536)
                client.sendall(packet(b"E", b"SFATAL\0C57P03\0Mthe database system is starting up\0\0"))
            return
        is_cut = threading.Event()

        def answers():
            with suppress(OSError):
                while data := server.recv(65536):
                    if not is_cut.is_set():
                        client.sendall(data)
                    elif data.endswith(b"Z\0\0\0\5I"):  # The server is ready again, so it has committed.
                        return

        with client, socket.create_connection(self._server) as server, suppress(OSError):
            (answering := threading.Thread(target=answers, daemon=True)).start()
            while data := client.recv(65536):
                if self.word and self.word in data:
                    self.word = None
                    is_cut.set()
                    if self.delivers:
                        server.sendall(data)
                        answering.join()
                    self.meanwhile()
                    break
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)


def url_through(listener, postgres):
    return f"{postgres}&host=127.0.0.1&port={listener.getsockname()[1]}&sslmode=disable&gssencmode=disable"


@pytest.fixture
def relay(postgres, postgres_admin):
    relay = Relay((postgres_admin.info.host, postgres_admin.info.port))
    relay.url = url_through(relay.listener, postgres)
    with relay.listener:
        yield relay
    assert relay.word is None and not relay.refusals, "The connection was never cut or refused."


@pytest.fixture
def relayed(relay):
    """A relay, and the store as it is reached through that."""
    return relay, open_store(relay.url)


@pytest.mark.parametrize("delivers", [True, False])
@pytest.mark.parametrize("is_overtaken", [True, False])
def test_an_append_whose_connection_is_lost_is_stored_once(relayed, postgres, delivers, is_overtaken):
    relay, store = relayed
    relay.word, relay.delivers = b"doubtful", delivers
    if is_overtaken:
        relay.meanwhile = lambda: open_store(postgres).append(LOG, [event("other")])
    placed = store.append(LOG, [event("doubtful"), event("and its twin")])
    assert sorted(texts(store)) == ["and its twin", "doubtful", *["other"] * is_overtaken]
    assert [each for each in store.read(LOG) if each.body != event("other").body] == placed


@pytest.mark.parametrize("delivers", [True, False])
def test_a_document_whose_connection_is_lost_is_written_once(relayed, delivers):
    relay, store = relayed
    store.write("a.md", b"one", expected=None)
    relay.word, relay.delivers = b"doubtful", delivers
    store.write("a.md", b"one doubtful", expected=b"one")
    assert store.document("a.md").data == b"one doubtful"


def test_an_edit_in_doubt_is_not_reported_as_a_conflict_which_would_be_made_again(relayed, postgres):
    relay, store = relayed
    relay.word = b"doubtful"
    relay.meanwhile = lambda: open_store(postgres).write("a.md", b"doubtful, and more", expected=b"doubtful")
    with pytest.raises(EverlogError, match="Read it to see") as raised:
        store.write("a.md", b"doubtful", expected=None)
    assert not isinstance(raised.value, ConflictError)


@pytest.mark.parametrize("statement", [b"INSERT INTO everlog_index_passages", b"FROM everlog_index_postings"])
def test_a_search_whose_transaction_is_cut_is_made_again(relay, statement):
    with Memory(relay.url) as memory:
        memory.session("a").add(said("The gate code is marigold."))
        relay.word, relay.delivers = statement, False
        assert [hit.ref for hit in memory.search("marigold")] == ["a#1"]


def test_events_are_read_though_the_row_of_their_log_is_gone(postgres, sql):
    with Memory(postgres) as memory:
        memory.session("a").extend([said(str(number)) for number in range(5)])
    sql("DELETE FROM everlog_logs")
    assert [record.kind for record in open_store(postgres).read("sessions/a")].count("message") == 5


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_session_follows_a_database_that_went_back_to_a_backup(postgres, sql, count):
    theirs = [said(f"after the restore {number}") for number in range(count)]
    with Memory(postgres) as memory:
        session = memory.session("a", recall=False)
        session.add(said("common"))
        session.context()
        own = "WHERE log = 'sessions/a'"  # Other logs are written to in the background meanwhile.
        for table in ("logs", "events"):
            sql(f"CREATE TABLE {table} AS SELECT * FROM everlog_{table} {own}")
        session.add(said("lost"))
        session.context()
        sql("; ".join(f"DELETE FROM everlog_{t} {own}; INSERT INTO everlog_{t} TABLE {t}" for t in ("logs", "events")))
        with Memory(postgres) as other:
            other.session("a").extend(theirs)
        assert session.context() == [said("common"), *theirs] and "has lost events" in session.status().problems[0]


def test_opening_a_store_and_trying_a_lock_wait_for_a_server_that_is_starting(relay):
    relay.refusals = 3
    store = open_store(relay.url)
    assert store.append(LOG, [event("a")])
    relay.refusals = 3
    with store.lock("job", timeout=0):
        assert texts(store) == ["a"]


def test_a_wrong_database_name_is_not_waited_for(postgres):
    with pytest.raises(EverlogError, match="does not exist"):
        open_store(f"{postgres}&dbname=missing", timeout=3600)


@pytest.fixture
def pooled(postgres):
    """Starts a pooler, and returns its URL. `choose(client, statement)` picks one of four server connections."""
    import psycopg

    def serve(client, number, choose):
        with client, suppress(OSError):
            client.recv(65536)
            greeting = {b"R": bytes(4), b"S": b"client_encoding\0UTF8\0", b"K": bytes(8), b"Z": b"I"}
            client.sendall(b"".join(packet(*each) for each in greeting.items()))
            while (data := client.recv(65536)) not in (b"", packet(b"X", b"")):
                server, answer = servers[choose(number, next(statements)) % 4], b""
                server.sendall(data)
                while answer[-6:-1] != b"Z\0\0\0\5":
                    answer += server.recv(65536)
                client.sendall(answer)

    def accept(choose):
        with suppress(OSError):
            for number in count():
                threading.Thread(target=serve, args=[listener.accept()[0], number, choose], daemon=True).start()

    def start(choose):
        threading.Thread(target=accept, args=[choose], daemon=True).start()
        return url_through(listener, postgres)

    with ExitStack() as stack:
        listener, servers, statements = stack.enter_context(socket.create_server(("127.0.0.1", 0))), [], count()
        for _ in range(4):
            connection = stack.enter_context(closing(psycopg.connect(postgres, sslmode="disable")))
            servers.append(stack.enter_context(socket.socket(fileno=os.dup(connection.fileno()))))
            servers[-1].setblocking(True)
        yield start


@pytest.mark.parametrize("choose", [lambda *_: 0, lambda _, statement: statement % 2], ids=["last used", "in turn"])
def test_a_transaction_pooler_is_refused_before_anything_is_written(pooled, sql, choose):
    with pytest.raises(EverlogError, match="pool_mode = session"):
        open_store(pooled(choose))
    assert not sql("SELECT 1 FROM pg_tables WHERE schemaname = current_schema()").fetchall()


def test_a_session_pooler_is_accepted_and_a_later_change_of_mode_is_noticed(pooled):
    shift = 0
    store = open_store(pooled(lambda client, _: client + shift))
    assert store.append(LOG, [event("a")])
    with pytest.raises(EverlogError, match="pool_mode = session"), store.lock("job"):
        shift = 1


@pytest.fixture
def breakable(postgres, sql):
    """A store's URL, and a function that ends its connections as a restart of the server would."""
    name = os.urandom(6).hex()
    end = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = %s"
    return f"{postgres}&application_name={name}", lambda: len(sql(end, [name]).fetchall())


def test_work_goes_on_after_every_connection_is_lost(breakable):
    url, hang_up = breakable
    with Memory(url) as memory:
        for work in [
            lambda: memory.session("a").add(said("The gate code is marigold.")),
            lambda: memory.remember("Water the ferns."),
            lambda: memory.search("marigold")[0],
        ] * 2:
            assert hang_up() and work()


def test_a_holder_that_has_lost_its_lock_writes_no_more(postgres, breakable):
    url, hang_up = breakable
    store = open_store(url)
    with store.lock("job"):
        hang_up()
        with open_store(postgres).lock("job"), pytest.raises(EverlogError, match="and a lock with it"):
            store.append(LOG, [event("late")])
    assert texts(store) == [] and store.append(LOG, [event("later")])


def test_many_spaces_share_a_few_connections_whatever_they_hold(breakable, monkeypatch):
    url, hang_up = breakable
    monkeypatch.setenv("EVERLOG_POOL_SIZE", "2")

    def use(number):
        with Memory(url, f"user-{number}") as memory:
            memory.session("a").add(said(f"Locker {number} is mine."))
            return [hit.text for hit in memory.search("locker")]

    with ExitStack() as held, ThreadPoolExecutor(8) as threads:
        store = open_store(url)
        store.append(LOG, [event(str(number)) for number in range(50)])
        readers = [store.read(LOG) for _ in range(10)]
        for number, reader in enumerate(readers):
            held.enter_context(store.lock(f"job-{next(reader).head.seq}-{number}"))
        assert list(threads.map(use, range(24))) == [[f"Locker {number} is mine."] for number in range(24)]
        assert len(list(readers[0])) == 49 and hang_up() <= 3


def test_one_event_is_read_without_the_rest_of_its_log(postgres, sql):
    store = open_store(postgres)
    store.append(LOG, [event(str(number)) for number in range(500)])
    # Reading row 250 now fails.
    sql(
        "ALTER TABLE everlog_events RENAME TO kept; CREATE VIEW everlog_events AS"
        " SELECT space, log, seq, message, line || repeat('', (1 / (seq - 250))::int) AS line FROM kept"
    )
    found = next(store.read(LOG, after=199)), next(store.read_from_message(LOG, 200)), next(store.read_back(LOG))
    assert [each.head.seq for each in found] == [200, 200, 500]
    with pytest.raises(EverlogError, match="division by zero"):
        list(store.read(LOG))


def test_writers_of_one_log_all_get_their_turn(postgres):
    store = open_store(postgres)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: store.append(LOG, [event(str(number))]), range(200)))
    assert sorted(map(int, texts(store))) == list(range(200)) and store.head(LOG).messages == 200


def test_a_writer_that_waits_for_a_rewrite_too_long_is_told_that_the_store_is_busy(postgres):
    store, hasty = open_store(postgres), open_store(postgres, timeout=0.05)
    store.append(LOG, [event("a")])

    def change(each):
        with pytest.raises(BusyError, match="busy"):
            hasty.append(LOG, [event("b")])
        return each

    store.rewrite(LOG, change)
    assert texts(store) == ["a"]


def test_a_killed_process_leaves_no_lock(postgres):
    hold = "import sys; from everlog.store import open_store\nwith open_store(sys.argv[1]).lock('job'): input('!')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, postgres], **pipes) as holder:
        assert holder.stdout.read(1) == b"!"
        with pytest.raises(BusyError), open_store(postgres).lock("job", timeout=0):
            pass
        with open_store(postgres, "another space").lock("job", timeout=0):
            holder.kill()
    with open_store(postgres).lock("job"):
        pass


def test_nodes_that_start_together_migrate_once(postgres, sql):
    from everlog.store.postgres.database import Database
    from everlog.store.postgres.migrations import MIGRATIONS

    with ThreadPoolExecutor(6) as threads:
        for node in list(threads.map(Database, [postgres] * 6)):
            node.close()
    assert sql("SELECT count(*) FROM everlog_migrations").fetchone() == (len(MIGRATIONS),)


def test_a_database_of_a_newer_everlog_is_refused(postgres, sql):
    open_store(postgres)
    sql("INSERT INTO everlog_migrations SELECT max(number) + 1 FROM everlog_migrations")
    with pytest.raises(EverlogError, match="Upgrade everlog"):
        open_store(postgres + "&application_name=older")


def test_every_key_begins_with_the_space(postgres, sql):
    open_store(postgres)
    keys = sql("SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = current_schema()").fetchall()
    assert [table for table, definition in keys if "(space" not in definition] == ["everlog_migrations"]


def test_an_erase_reaches_every_table_and_no_other_space(postgres, sql):
    def holders(space):
        tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()").fetchall()
        query = "SELECT 1 FROM {} AS t WHERE space = %s AND t::text ~ %s"
        pattern = f"quokka|{b'quokka'.hex()}"
        spaced = (table for (table,) in tables if table != "everlog_migrations")
        return {table for table in spaced if sql(query.format(table), [space, pattern]).fetchone()}

    for space in ("a", "b"):
        with Memory(postgres, space) as memory:
            memory.session("s").extend([said("The quokka is in shed four."), said("A quokka, damaged.")])
            memory.remember("Feed the quokka.")
            memory.sync()
    sql("UPDATE everlog_events SET line = left(line, -3) WHERE line LIKE '%damaged%'")
    before = holders("a")
    with Memory(postgres, "a") as memory:
        assert not memory.erase("quokka").remaining
    assert len(before) == 5 and (holders("a"), holders("b")) == (set(), before)


def test_the_nearest_vectors_are_those_that_a_folder_finds(postgres, folder):
    rng = np.random.default_rng(1)
    vectors, among = rng.integers(-3, 4, (600, 100), np.int8), rng.random(550) < 0.7
    vectors[::7] = 0
    question, found = rng.normal(size=100).astype(np.float32), []
    folder.mkdir()
    for location in (postgres, folder):
        index = open_index(open_store(location), 1)
        with index.writing(5) as tables:
            tables.set_vectors(np.arange(1, 601), vectors)
        with index.reading(5) as tables:
            stored = tables.vectors(np.arange(602), 100)
            found.append([each.tolist() for each in (tables.nearest(question, among, 80), tables.embedded(), stored)])
        index.close()
    assert found[0] == found[1] and len(found[0][0]) == 80


def test_a_space_moves_from_a_folder_and_back_whole(postgres, folder, tmp_path, cli):
    with Memory(folder) as memory:
        memory.session("a b").extend([said("nul \0 and lone \ud800 in the marigold"), said("gone")])
        memory.remember("Indent with tabs.", key="indent")
        memory.remember("Indent with spaces.", key="indent")
        memory.erase("gone")
    (folder / "everlog.toml").write_text("[notes]\nbudget = 77\n")
    (folder / "é notes.md").write_bytes(b"\xef\xbb\xbf# Mine\r\n")
    places = [[folder], [postgres, "--space", "ann"], [tmp_path / "back"]]
    for number in range(2):
        assert cli("export", tmp_path / f"{number}.zip", "--store", *places[number])[0] == 0
        assert cli("import", tmp_path / f"{number}.zip", "--store", *places[number + 1])[0] == 0

    def content(store):
        documents = {path: store.document(path).data for path in [*store.documents(), "everlog.toml"]}
        return documents, {log: list(store.read(log)) for log in store.changes().logs}

    first, moved, back = (content(open_store(place[0], *place[2:])) for place in places)
    assert first == moved == back and len(first[1]) == 3
    with Memory(postgres, "ann") as memory:
        assert memory.search("marigold")[0].text == "nul \0 and lone \ud800 in the marigold"


def test_a_stores_location_has_no_password(postgres, postgres_admin):
    info = postgres_admin.info
    location = open_store(postgres, "ann").location
    assert location == f"postgresql://{info.user}@{info.host}:{info.port}/{info.dbname} (space ann)"
