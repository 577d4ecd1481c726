"""Finds, by timing, how many threads serve a program best just now.

No estimate can tell: it depends on how far apart the cores are, and on what else is running.
Results are the same bits on any number of threads, so the choice is free to change at any step.
"""

from __future__ import annotations

#: Seconds of work that make one measurement.
_WINDOW = 1e-3
#: A count that lost is tried again after this many times the seconds that it lost.
_PATIENCE = 100
_SHORTEST_WAIT, _LONGEST_WAIT = 0.02, 20.0


class Tuner:
    def __init__(self, most: int, first: int | None = None) -> None:
        self.most = most
        self.threads = self._best = min(most, first or most)
        #: Seconds of work so far. Waits are counted on this clock, so idle time causes no trials.
        self._clock = 0.0
        self._best_pace = 0.0
        self._due: dict[int, float] = {}
        self._seconds = self._work = 0.0
        #: The count of the last window. The first on a new one wakes threads and fills caches.
        self._warm = 0

    @property
    def on_trial(self) -> bool:
        return self.threads != self._best or not self._best_pace

    def record(self, seconds: float, work: float) -> None:
        """Note a piece of work done on `threads`, which may then change."""
        self._seconds += seconds
        self._work += work
        if self._seconds >= _WINDOW:
            self._judge(self._seconds, self._seconds / max(1.0, self._work))
            self._seconds = self._work = 0.0

    def _judge(self, seconds: float, pace: float) -> None:
        self._clock += seconds
        if self._warm != self.threads and not pace > 4 * self._best_pace > 0:
            self._warm = self.threads
            return
        if self.threads == self._best:
            if pace > 3 * self._best_pace > 0:  # Something else has taken a core.
                self._due[self._best // 2] = self._clock
            self._best_pace = pace
        else:
            loser = self._best if pace < self._best_pace else self.threads
            lost = 2 * seconds * abs(pace - self._best_pace) / pace
            wait = min(_LONGEST_WAIT, max(_SHORTEST_WAIT, _PATIENCE * lost))
            if loser == self._best:
                # One slow window may have been chance, so the old choice gets an early return.
                self._best, self._best_pace, wait = self.threads, pace, wait / 10
            self._due[loser] = self._clock + wait
        self.threads = self._best
        for rival in {self._best // 2, min(2 * self._best, self.most)} - {0, self._best}:
            if self._clock >= self._due.setdefault(rival, self._clock + self._first_wait(seconds)):
                self.threads = rival

    @staticmethod
    def _first_wait(seconds: float) -> float:
        """Soon for short steps, which threads can slow down, and late for long ones."""
        return min(_LONGEST_WAIT, seconds * seconds / _WINDOW)
