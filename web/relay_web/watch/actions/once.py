"""Runs each action once, in a thread that outlasts its request."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from relay.base.errors import Conflict

REMEMBERED = 1000
T = TypeVar("T")


@dataclass
class Run(Generic[T]):
    subject: str
    meaning: Hashable
    """Equal for two requests that ask for the same."""
    result: Future[T] = field(default_factory=Future)
    notes: list[str] = field(default_factory=list)


class Once(Generic[T]):
    """Memory is enough: tokens end with this process, so no repeat can reach another."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[Hashable, Run[T]] = {}

    def start(
        self,
        key: Hashable,
        subject: str,
        meaning: Hashable,
        act: Callable[[Callable[[str], None]], T],
    ) -> Run[T]:
        """Start `act`, or return the run that has this key or is doing the same already.

        `act` is given a function that takes notes on its progress.
        """
        with self._lock:
            busy = (r for r in self._runs.values() if r.subject == subject and not r.result.done())
            if run := self._runs.get(key) or next(busy, None):
                if run.meaning == meaning:
                    return self._runs.setdefault(key, run)
                if key in self._runs:
                    raise Conflict("Nothing was done: that key belongs to another action.")
                raise Conflict(f"Nothing was done: another action on {subject} is under way.")
            for old in [k for k, r in self._runs.items() if r.result.done()][:-REMEMBERED]:
                del self._runs[old]
            run = self._runs[key] = Run(subject, meaning)
        # A daemon, so that minutes of checks hold up no stop. A write has its own journal.
        threading.Thread(target=_run, args=(run, act), daemon=True).start()
        return run


def _run(run: Run[T], act: Callable[[Callable[[str], None]], T]) -> None:
    try:
        run.result.set_result(act(run.notes.append))
    except BaseException as error:  # noqa: BLE001  # raised again in each request that waits
        run.result.set_exception(error)
