"""Runs the tests marked `hosts` on the real clients and Node SDKs. It needs Linux, npm, unshare and ip.

    python scripts/test_hosts.py [--keep FOLDER] [PYTEST ARGUMENTS...]

The clients are installed into a scratch folder. They run with no network, an empty environment and a scratch home.
OpenClaw's test is skipped unless Node is 24.16 or later.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3", "@anthropic-ai/sdk@1.25.0", "openai@6.49.0"]
PACKAGES += ["@google/gemini-cli@0.72.0", "opencode-ai@1.19.5", "openclaw@2026.9.6"]
ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="install the clients here, and use them again next time")
    options, for_pytest = parser.parse_known_args()
    programs = {name: shutil.which(name) for name in ("npm", "node", "unshare", "ip", "git")}
    if missing := [name for name, path in programs.items() if path is None]:
        sys.exit(f"Install {' and '.join(missing)} first.")
    with tempfile.TemporaryDirectory() as scratch:
        clients = (options.keep or Path(scratch, "clients")).resolve()
        if not (clients / "node_modules").is_dir():
            install = ["npm", "install", "--prefix", clients, "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run([*install, *PACKAGES], check=True)
        path = os.pathsep.join(dict.fromkeys([*(os.path.dirname(p) for p in programs.values()), "/usr/bin", "/bin"]))
        isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        pytest = [sys.executable, "-m", "pytest", "-m", "hosts", "tests/hosts", *for_pytest]
        environment = {"PATH": path, "HOME": scratch, "EVERLOG_TEST_CLIENTS": str(clients / "node_modules")}
        return subprocess.run([*isolated, *loopback, *pytest], cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
