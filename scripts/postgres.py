"""Runs a command with EVERLOG_TEST_POSTGRES naming a PostgreSQL server that has pgvector.

    python scripts/postgres.py COMMAND...

Unless that variable is set already, a throwaway server is started on loopback and removed afterwards. Its programs
are taken from the folder $POSTGRES_BIN, or else from PATH.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

VARIABLE = "EVERLOG_TEST_POSTGRES"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder):
        initdb = shutil.which("initdb", path=os.environ.get("POSTGRES_BIN"))
        if initdb is None:
            sys.exit(f"initdb was not found. Set POSTGRES_BIN to its folder, or {VARIABLE} to a server's URL.")
        self._programs, self._folder = Path(initdb).parent, Path(folder)
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # PostgreSQL refuses root.
        port, password = free_port(), secrets.token_hex(12)
        self.url = f"postgresql://everlog:{password}@127.0.0.1:{port}/postgres"
        (self._folder / "password").write_text(password)
        for path in (self._folder, self._folder / "password") if self._user else ():
            shutil.chown(path, self._user)
        self._run("initdb", "-Ueverlog", "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "--no-locale", "--no-sync")
        with (self._folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''\n")

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=True)


@contextmanager
def throwaway():
    with tempfile.TemporaryDirectory(prefix="everlog-postgres-") as folder:
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()


def main(command):
    if not command:
        sys.exit(__doc__)
    if os.environ.get(VARIABLE):
        return subprocess.run(command).returncode
    with throwaway() as server:
        return subprocess.run(command, env=os.environ | {VARIABLE: server.url}).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
