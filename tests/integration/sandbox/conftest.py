import pytest

from relay.sandbox.srt import runtime
from tests.support.checks import SRT


@pytest.fixture(scope="session")
def srt():
    return runtime.find(str(SRT))


@pytest.fixture(
    params=["sandbox", pytest.param("srt", marks=pytest.mark.long)], ids=["bubblewrap", "srt"]
)
def each(request):
    """Each sandbox that confines."""
    return request.getfixturevalue(request.param)
