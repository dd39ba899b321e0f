"""The spaces that a server has open."""

import threading
from collections import OrderedDict

from everlog.admin import AdminMemory
from everlog.core.records import Privacy
from everlog.store import SETTINGS_FILE, open_store

_MAX_OPEN_MEMORIES = 1_024


class MemoryCache:
    """An open `AdminMemory` for each space that was used lately, so that its caches stay warm."""

    def __init__(self, location: str | None) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._open: OrderedDict[tuple[str | None, Privacy], tuple[AdminMemory, str | None]] = OrderedDict()
        """By space and audience, each with the stamp of its settings file. The most recently used is last."""

    def get(self, space: str | None, audience: Privacy = "private") -> AdminMemory:
        """A memory is opened anew when its settings change, so that every copy of the server behaves alike."""
        key = space, audience
        memory, known_stamp = self._open.get(key, (None, None))
        stamp = (memory.store if memory else open_store(self._location, space)).stamp(SETTINGS_FILE)
        if memory is None or stamp != known_stamp:
            memory = AdminMemory(self._location, space, audience=audience)
        with self._lock:
            evicted = [self._open.pop(key)] if key in self._open else []
            self._open[key] = memory, stamp
            evicted += [self._open.popitem(last=False)[1]] if len(self._open) > _MAX_OPEN_MEMORIES else []
        for each, _ in evicted:
            if each is not memory:
                each.close()  # That only stops its background work, so a call that is still using it can finish.
        return memory

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()
