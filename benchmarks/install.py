"""The size of a default install, and how fast it starts. It builds a wheel and installs it in a new environment.

python -m benchmarks.install
"""

import subprocess
import sys
import tempfile
import venv
from functools import partial
from pathlib import Path

from benchmarks.timing import medians

ROOT = Path(__file__).resolve().parents[1]
run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)


def megabytes(folder, pattern):
    return sum(path.stat().st_size for path in folder.rglob(pattern) if path.is_file() and not path.is_symlink()) / 1e6


def main():
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "venv")
        venv.create(home, symlinks=True)
        python, pip = home / "bin/python", [sys.executable, "-m", "pip", "--quiet"]
        run([*pip, "wheel", "--no-deps", "--wheel-dir", scratch, ROOT])
        run([*pip, "--python", python, "install", *Path(scratch).glob("*.whl")])
        whole, bytecode = megabytes(home, "*"), megabytes(home, "*.pyc")
        print(f"installed: {whole - bytecode:.0f} MB, and {bytecode:.0f} MB of bytecode that pip compiles")
        commands = {
            "python -c pass": [python, "-c", "pass"],
            "import everlog": [python, "-c", "import everlog"],
            "from everlog import Memory": [python, "-c", "from everlog import Memory"],
            "everlog --help": [home / "bin/everlog", "--help"],
        }
        for name, taken in medians({name: partial(run, c, cwd=scratch) for name, c in commands.items()}, 21).items():
            print(f"{name}: {taken:.0f} ms, as a whole process")


if __name__ == "__main__":
    main()
