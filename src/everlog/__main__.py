"""The `everlog` command."""

import gc
import io
import os
import sys
from typing import NoReturn


def main() -> None:
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    if sys.argv[1:2] == ["hook"] and not {"-h", "--help"} & set(sys.argv):
        _hook(sys.argv[2:])
    from everlog.cli import run

    sys.exit(run(sys.argv[1:]))


def _hook(arguments: list[str]) -> NoReturn:
    """Skips the CLI framework, which is slow to import and exits with 2 on a bad flag. That code blocks a prompt."""
    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start a thread for each core.
    try:
        from everlog.integrations.hosts.hooks.hook import run

        run(arguments)
    except Exception as error:  # noqa: BLE001 - such as a broken installation, or a host that has stopped listening
        print(f"everlog: the hook could not run: {error!r}", file=sys.stderr, flush=True)
    finally:
        os._exit(0)  # A usual exit could wait for a thread that hangs.


if __name__ == "__main__":
    main()
