"""Timing by turns, so that a busy moment on the machine falls on both sides of a ratio."""

import statistics
import time


def medians(actions, rounds):
    """The median milliseconds of each named action."""
    times = {name: [] for name in actions}
    for _ in range(rounds):
        for name, action in actions.items():
            start = time.perf_counter()
            action()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(taken) for name, taken in times.items()}
