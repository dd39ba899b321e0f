"""Tells whether a host's own settings keep it from running everlog's hooks. The hosts say little or nothing of it."""

import hashlib
import json
import os
import re
from pathlib import Path

from everlog.formats.content import mapping
from everlog.integrations.hosts.setup.config_file import ConfigFile
from everlog.integrations.hosts.setup.registering import HostFiles, our_hooks


def why_skipped(files: HostFiles) -> str | None:
    """The cause and the remedy, if hooks are skipped everywhere."""
    switches = [
        (files.hooks, "disableAllHooks", True),
        (files.hooks, "hooksConfig.enabled", False),
        (files.servers, "features.hooks", False),
    ]
    for file, key, off in switches:
        if file.get(key.split(".")) is off:
            return f"`{key}` turns all hooks off. Remove it from {file.path}."
    present = files.hook_commands()
    if any(command in (files.hooks.get(("hooksConfig", "disabled"), list) or ()) for command in present.values()):
        return "An everlog hook is disabled. Type `/hooks enable-all` in Gemini CLI."
    if files.host.name == "codex" and (untrusted := [event for event in present if not _codex_trusts(files, event)]):
        return f"Codex silently skips {', '.join(untrusted)}. Type /hooks in Codex, and trust and enable them."
    return None


def why_skipped_in(files: HostFiles, folder: str) -> str | None:
    """Gemini CLI runs hooks only in a trusted folder. Of its rules that cover the folder, the longest decides."""
    if files.host.name != "gemini-cli" or not folder or os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
        return None
    if files.hooks.get(("security", "folderTrust", "enabled")) is False:
        return None
    rules = ConfigFile(files.hooks.path.with_name("trustedFolders.json")).get((), dict)
    roots = {path: Path(path).parent if level == "TRUST_PARENT" else Path(path) for path, level in rules.items()}
    covering = (path for path, root in roots.items() if Path(folder).resolve().is_relative_to(root.resolve()))
    if rules.get(max(covering, key=len, default=None)) in ("TRUST_FOLDER", "TRUST_PARENT"):
        return None
    return f"The latest session's folder, {folder}, is not trusted, so no hook runs. Type `/permissions` there."


def _codex_trusts(files: HostFiles, event: str) -> bool:
    """Codex keeps a hash of each hook that its user has trusted, under the hook's place in its file."""
    hooks, name = files.hooks, re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
    path = our_hooks(hooks, event)[0]
    keys = (f"{file}:{name}:{path[2]}:{path[4]}" for file in (hooks.path, hooks.path.resolve()))
    states = [mapping(files.servers.get(("hooks", "state", key))) for key in keys]
    handler = {"async": False, "timeout": 600} | hooks.get(path)
    identity = hooks.get(path[:3]) | {"event_name": name, "hooks": [handler]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    wanted = f"sha256:{hashlib.sha256(text.encode('utf-8', 'replace')).hexdigest()}"
    return any(state.get("trusted_hash") == wanted and state.get("enabled") is not False for state in states)
