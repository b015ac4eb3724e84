"""Calls that need the user's terminal, such as ssh's question for a passphrase.

A command that was handed to the stack runs in a process that the terminal does not control. It has
the process that the user started make these calls.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

delegate: Callable[..., Any] | None = None
"""Set only in a command that was handed over."""


def call(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a function of the standard library. Its arguments and its result must pickle."""
    result: T = delegate(function, *args, **kwargs) if delegate else function(*args, **kwargs)
    return result
