"""The records that an erase changes, and the test for whatever cites one of them."""

import re
from dataclasses import dataclass, field
from functools import cached_property

_NOTE = re.compile(r"note:[a-z0-9]+")


@dataclass
class Affected:
    """Filled in as the store is read: sessions first, since the rest can be derived from them."""

    messages: dict[str, set[int]] = field(default_factory=dict)
    observations: dict[str, set[int]] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    """Those that change or go."""
    lost_notes: set[str] = field(default_factory=set)
    """Those that go."""
    entries: set[str] = field(default_factory=set)
    """Refs of journal entries."""
    files: set[str] = field(default_factory=set)
    """Paths as they were before any move to the archive."""

    def is_cited_in(self, text: str) -> bool:
        return (
            self.has_message_in(text)
            or not self.notes.isdisjoint(_NOTE.findall(text))
            # A path that is only listed comes with none of the file's text.
            or any(f"{path}{after}" in text for path in self.files for after in (":", "#", " ("))
        )

    def has_message_in(self, text: str) -> bool:
        """Whether `text` cites an affected message or observation. Ask only once the sessions have been read."""
        if "#" not in text or not (self.messages or self.observations):
            return False
        for session, letter, first, last in self._refs.findall(text):
            numbers = (self.observations if letter else self.messages).get(session, set())
            if int(first) in numbers or (last and any(int(first) <= number <= int(last) for number in numbers)):
                return True
        return False

    @cached_property
    def _refs(self) -> re.Pattern[str]:
        sessions = "|".join(map(re.escape, self.messages | self.observations))
        return re.compile(rf"(?<![\w-])({sessions})#(o?)(\d{{1,12}})(?:-#?(\d{{1,12}}))?", re.A)
