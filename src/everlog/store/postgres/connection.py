"""Connection options and settings, and error messages for the server's failures."""

from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from everlog.core.errors import BusyError, EverlogError
from everlog.store.base import ConnectionLostError

Connection = psycopg.Connection[tuple[Any, ...]]

_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000, "application_name": "everlog"}
# Every statement should use its table's key. Other scans are off, because a plan chosen for a small table stays
# cached as the table grows. The keepalives make the server release the locks of a machine that has vanished.
_SESSION = """
SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
SET default_transaction_isolation = 'read committed'; SET lock_timeout = '30s'; SET timezone = 'UTC';
SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_REMEDIES: dict[type[psycopg.Error], str] = {
    errors.DiskFull: "Free some disk space on the server and try again",
    errors.InsufficientPrivilege: "Grant that to this role, or open the store once as a role that has it",
    errors.FeatureNotSupported: "Install pgvector 0.7 or later on the server",
    errors.UndefinedFunction: "Use pgvector 0.7 or later, in a schema that is on the search_path",
    errors.InvalidSchemaName: "Create the schema that the search_path names",
    errors.ReadOnlySqlTransaction: "Connect to the primary server",
}
_OUT_OF_PLACE = {"host": "@", "port": "@", "dbname": "@=", "user": ":"}
"""Signs that a password has ended up in a part that messages show."""
_POOLER_PROBES = 10


def options_of(url: str) -> dict[str, Any]:
    """The arguments of a connection. The message never quotes the URL, in which a password may be anywhere."""
    try:
        given = conninfo_to_dict(url)
    except (psycopg.ProgrammingError, UnicodeError):
        given = None
    if given is None or any(sign in str(given.get(part)) for part, signs in _OUT_OF_PLACE.items() for sign in signs):
        raise EverlogError(
            "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any @ / ? or % in the password percent-encoded."
        )
    return _DEFAULTS | given | {"autocommit": True, "client_encoding": "utf8"}


def location_of(options: dict[str, Any]) -> str:
    user, host, port, name = (options.get(part, "") for part in ("user", "host", "port", "dbname"))
    return f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{name}"


def configure(connection: Connection) -> None:
    connection.execute(_SESSION)


def refuse_transaction_pooler(connection: Connection, options: dict[str, Any], location: str) -> None:
    """Raise unless each connection keeps a server process to itself. A lock belongs to that process."""

    def processes(each: Connection) -> set[int]:
        return {pid for (pid,) in each.execute("SELECT pg_backend_pid()", prepare=False)}

    ours = processes(connection)
    if ours == {connection.info.backend_pid}:  # A pooler greets its clients with a made-up process id.
        return
    theirs = set[int]()
    with psycopg.connect(**options) as second:
        for _ in range(_POOLER_PROBES):  # Twice each, as a pooler may hand out two processes in turn.
            theirs |= processes(second) | processes(second)
            ours |= processes(connection) | processes(connection)
    if len(ours) > 1 or len(theirs) > 1 or ours == theirs:
        raise shared_connection(location)


def shared_connection(location: str) -> EverlogError:
    return EverlogError(
        f"{location} is behind a pooler that shares connections between clients, so two writers could hold the same "
        "lock. Connect to the server directly, or use session pooling (in PgBouncer, pool_mode = session)."
    )


def lock_timeout(timeout: float) -> str:
    """To PostgreSQL, 0 would mean no limit."""
    return f"{max(1, int(1000 * timeout))}ms"


def is_lost(error: psycopg.Error) -> bool:
    """Whether the error means that the connection is gone or could not be made."""
    state = error.sqlstate
    return isinstance(error, psycopg.OperationalError) and (state is None or state.startswith(("08", "57P")))


def explained(error: psycopg.Error, location: str, *, was_cut: bool = False) -> EverlogError:
    """`was_cut` says that a statement may have run without its answer arriving."""
    cause = " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split()).rstrip(".")
    if was_cut:
        return ConnectionLostError(
            f"The connection to {location} was lost: {cause}. A write that was under way is stored once or not at "
            "all. When the server is back, look before you write it again."
        )
    if isinstance(error, errors.LockNotAvailable):
        return BusyError(f"The store at {location} is busy: another writer held its lock too long. Try again.")
    remedy = "Check the URL, and that the server is running" if is_lost(error) else "See the server's log"
    return EverlogError(f"Cannot use {location}: {cause}. {_REMEDIES.get(type(error), remedy)}.")
