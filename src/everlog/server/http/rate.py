"""How often each token may call this copy of the server."""

import time

_MINUTE = 60


class RateLimit:
    """A token may use a minute's allowance at once, and earns it back evenly. For the event loop's thread alone."""

    def __init__(self, per_minute: int) -> None:
        self._cost = _MINUTE / per_minute
        self._paid_off_at: dict[str, float] = {}

    def wait(self, token_id: str) -> float:
        """0 if a request may go ahead, and then it is counted. Otherwise the seconds until one may."""
        now = time.monotonic()
        owed = max(self._paid_off_at.get(token_id, now) - now, 0) + self._cost
        if owed > _MINUTE:
            return owed - _MINUTE
        self._paid_off_at[token_id] = now + owed
        return 0
