"""Relay hands work to coding agents on your own machines and accepts nothing on their word."""

import importlib
from typing import TYPE_CHECKING

from relay.base.errors import RelayError

if TYPE_CHECKING:
    from relay.client import Client, Workflow
    from relay.contracts.conversation import Transport
    from relay.contracts.spec import Options
    from relay.contracts.wait import Wait
    from relay.ops.prove.service import prove
    from relay.proof.standalone.result import GradedChange
    from relay.reviews.intake import Ask
    from relay.reviews.views import Run
    from relay.workflows.listing import Filter

__version__ = "0.1.0"
__all__ = [
    "Ask",
    "Client",
    "Filter",
    "GradedChange",
    "Options",
    "RelayError",
    "Run",
    "Transport",
    "Wait",
    "Workflow",
    "prove",
]

# Loaded on first use, so that importing any part of Relay does not load all of it.
_MODULES = {
    "Ask": "reviews.intake",
    "Client": "client",
    "Filter": "workflows.listing",
    "GradedChange": "proof.standalone.result",
    "Options": "contracts.spec",
    "Run": "reviews.views",
    "Transport": "contracts.conversation",
    "Wait": "contracts.wait",
    "Workflow": "client",
    "prove": "ops.prove.service",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'relay' has no attribute {name!r}")
    return getattr(importlib.import_module(f"relay.{_MODULES[name]}"), name)
