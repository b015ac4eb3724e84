"""The function that does each kind of errand."""

from collections.abc import Callable

from relay.errands import Errand

ERRANDS: dict[str, Callable[[Errand], None]] = {}
