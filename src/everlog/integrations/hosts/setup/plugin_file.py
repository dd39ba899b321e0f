"""OpenCode's plugin: opencode.js, with the command and the database filled in."""

import json
import re
from pathlib import Path

from everlog.core.errors import EverlogError
from everlog.store.disk import explained, make_folder, replacing

_TEMPLATE = Path(__file__).with_name("opencode.js")
_MARK = "// Written by `everlog setup"


class PluginFile:
    """It is changed in memory and then saved, like a `ConfigFile`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.changes: list[str] = []
        with explained("read", path):
            self._text = path.read_text("utf-8-sig", "replace") if path.exists() else ""

    @property
    def command(self) -> list[str]:
        """What the plugin runs, less the event. It is empty if there is no plugin."""
        found = re.search(r'(?m)^const setup = \{"command": (\[.*\]), "database"', self._text)
        try:
            return [str(word) for word in json.loads(found[1])] if found else []
        except ValueError:
            return []

    def put(self, command: list[str], database: Path) -> None:
        setup = json.dumps({"command": command, "database": str(database)})
        self._become(_TEMPLATE.read_text("utf-8").replace("setup = {}", f"setup = {setup}"), f"+ a plugin with {setup}")

    def delete(self) -> None:
        self._become("", "- the plugin")

    def save(self) -> None:
        with explained("write", self.path):
            if self._text:
                make_folder(self.path.parent)
                with replacing(self.path.resolve()) as draft:
                    draft.write(self._text.encode())
            else:
                self.path.unlink()

    def _become(self, text: str, change: str) -> None:
        if self._text and not self._text.startswith(_MARK):
            raise EverlogError(f"{self.path} was not written by everlog. Rename it, then run setup again.")
        if text != self._text:
            self._text, self.changes = text, [change]
