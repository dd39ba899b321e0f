"""The tables, as numbered migrations. A released one never changes: add another.

Every key begins with the space, and every statement names one space, so the tables can be partitioned by it.
Columns that hold stored words have no statistics, since those would keep samples where `erase` cannot reach.
"""

import re

from everlog.core.errors import EverlogError
from everlog.store.postgres.connection import Connection

_LOGS_AND_DOCUMENTS = """
CREATE TABLE everlog_spaces (space text COLLATE "C" PRIMARY KEY, revision bigint NOT NULL);

CREATE TABLE everlog_logs (
    space text COLLATE "C", log text COLLATE "C",
    seq bigint NOT NULL, messages bigint NOT NULL, settings bigint NOT NULL, generation bigint NOT NULL,
    revision bigint NOT NULL,
    PRIMARY KEY (space, log)
);
CREATE INDEX ON everlog_logs (space, revision);

CREATE TABLE everlog_events (
    space text COLLATE "C", log text COLLATE "C", seq bigint,
    message bigint, batch bigint NOT NULL, line text NOT NULL,
    PRIMARY KEY (space, log, seq)
);
CREATE UNIQUE INDEX ON everlog_events (space, log, message) WHERE message IS NOT NULL;
ALTER TABLE everlog_events ALTER line SET STATISTICS 0;

CREATE TABLE everlog_documents (
    space text COLLATE "C", path text COLLATE "C",
    stamp text NOT NULL, modified timestamptz NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (space, path)
);
ALTER TABLE everlog_documents ALTER path SET STATISTICS 0, ALTER data SET STATISTICS 0;
"""

_INDEX = """
CREATE EXTENSION IF NOT EXISTS vector;

CREATE TABLE everlog_index_state (
    space text COLLATE "C" PRIMARY KEY, version text NOT NULL, identity text NOT NULL, revision bigint NOT NULL
);

CREATE TABLE everlog_index_marks (
    space text COLLATE "C", name bytea, stamp text NOT NULL, value text NOT NULL, PRIMARY KEY (space, name)
);
ALTER TABLE everlog_index_marks ALTER name SET STATISTICS 0, ALTER value SET STATISTICS 0;

CREATE TABLE everlog_index_passages (
    space text COLLATE "C", id integer,
    source bytea NOT NULL, seq bigint NOT NULL, text bytea NOT NULL, details bytea NOT NULL, crc bigint NOT NULL,
    PRIMARY KEY (space, id)
);
CREATE INDEX ON everlog_index_passages (space, source, seq) WHERE seq >= 0;
ALTER TABLE everlog_index_passages
    ALTER source SET STATISTICS 0, ALTER text SET STATISTICS 0, ALTER details SET STATISTICS 0;

CREATE TABLE everlog_index_postings (
    space text COLLATE "C", term text COLLATE "C", block integer, total bigint NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (space, term, block)
);
ALTER TABLE everlog_index_postings ALTER term SET STATISTICS 0, ALTER data SET STATISTICS 0;

CREATE TABLE everlog_index_facts (
    space text COLLATE "C", block integer, revision bigint NOT NULL, crc bigint NOT NULL, data bytea NOT NULL,
    PRIMARY KEY (space, block)
);
ALTER TABLE everlog_index_facts ALTER data SET STATISTICS 0;

CREATE TABLE everlog_index_vectors (
    space text COLLATE "C", id integer, signs bit varying, data bytea NOT NULL, PRIMARY KEY (space, id)
);
ALTER TABLE everlog_index_vectors ALTER signs SET STATISTICS 0, ALTER data SET STATISTICS 0;
"""

MIGRATIONS = (_LOGS_AND_DOCUMENTS, _INDEX)
TABLES: list[str] = re.findall(r"CREATE TABLE (\w+)", "".join(MIGRATIONS))
"""In the order in which writers lock them."""


def migrate(connection: Connection, location: str) -> None:
    """Apply those that are due, all or none. Of several nodes that start together, one does and the rest wait."""
    if _applied(connection, location) == len(MIGRATIONS):
        return  # So a role that may not create tables can still use them.
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('everlog migrations'))")
        connection.execute(
            "CREATE TABLE IF NOT EXISTS everlog_migrations (number integer PRIMARY KEY, at timestamptz DEFAULT now())"
        )
        for done in range(_applied(connection, location), len(MIGRATIONS)):
            connection.execute(MIGRATIONS[done])
            connection.execute("INSERT INTO everlog_migrations (number) VALUES (%s)", [done + 1])


def _applied(connection: Connection, location: str) -> int:
    listed = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'everlog_migrations'"
    if not connection.execute(listed).fetchone():
        return 0
    applied = len(connection.execute("SELECT number FROM everlog_migrations").fetchall())
    if applied > len(MIGRATIONS):
        raise EverlogError(
            f"{location} has had migration {applied}, and this everlog knows only {len(MIGRATIONS)}. "
            "Upgrade everlog; the store is unchanged."
        )
    return applied
