"""A cache for values that are costly to make and differ widely in size."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

Cached = TypeVar("Cached")


class SizedCache(Generic[Cached]):
    """Keeps the values last used, up to a total size, and always the newest.

    Threads that miss the same key wait for one of them to make its value.
    """

    def __init__(self, capacity: int, size_of: Callable[[Cached], int]) -> None:
        self._room, self._size_of = capacity, size_of
        self._values: OrderedDict[Hashable, Cached] = OrderedDict()
        self._makers: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Cached]) -> Cached:
        with self._lock:
            making = self._makers.setdefault(key, threading.Lock())
        with making:
            with self._lock:
                if key in self._values:
                    self._values.move_to_end(key)
                    return self._values[key]
            value = make()
            with self._lock:
                self._values[key] = value
                self._room -= self._size_of(value)
                while self._room < 0 and len(self._values) > 1:
                    self._room += self._size_of(self._values.popitem(last=False)[1])
            return value
