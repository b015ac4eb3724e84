"""The tests that every executor must pass. They need pytest, which Relay itself does not."""

import pytest

pytest.register_assert_rewrite("relay.testing.conformance")

from relay.testing.conformance import ExecutorConformance  # noqa: E402

__all__ = ["ExecutorConformance"]
