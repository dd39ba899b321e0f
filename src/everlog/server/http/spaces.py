"""The spaces that were used lately, kept open for their caches."""

import threading
from collections import OrderedDict

from everlog.space import Space
from everlog.store import SETTINGS_FILE, open_store

_MOST_OPEN = 1_024


class OpenSpaces:
    def __init__(self, location: str | None) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._open: OrderedDict[str | None, tuple[Space, str | None]] = OrderedDict()
        """Each with the stamp of its settings, the most recently used last."""

    def get(self, name: str | None) -> Space:
        """A space is opened anew when its settings change, so that every copy of the server behaves alike."""
        space, known_stamp = self._open.get(name, (None, None))
        store = space.store if space else open_store(self._location, name)
        stamp = store.stamp(SETTINGS_FILE)
        if space is None or stamp != known_stamp:
            space = Space(store)
        with self._lock:
            unused = [self._open.pop(name)] if name in self._open else []
            self._open[name] = space, stamp
            unused += [self._open.popitem(last=False)[1]] if len(self._open) > _MOST_OPEN else []
        for each, _ in unused:
            if each is not space:
                each.close()  # That only stops its background work, so a call that is still using it can finish.
        return space

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()
