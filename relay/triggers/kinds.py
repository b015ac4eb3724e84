"""The function that does each kind of errand."""

from collections.abc import Callable

from relay.contracts.channel import NOTICE
from relay.errands import Errand
from relay.triggers import notice

ERRANDS: dict[str, Callable[[Errand], None]] = {
    NOTICE: notice.run,
}
