import pytest

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.workspace import sharing
from tests.support.things import write

SNAPSHOT = ["src/app.py", "src/de/app.po", "src/tracked.mo"]
IGNORED = ["top.mo", "src/de/app.mo", "build/x/deep.mo", "src/.env.local", "src/app.local"]


@pytest.mark.parametrize(
    ("share", "lent"),
    [
        (["*.mo"], ["src/de/app.mo", "top.mo"]),
        (["**/*.mo"], ["build/x/deep.mo", "src/de/app.mo", "top.mo"]),
        (["src/**/*.mo"], ["src/de/app.mo"]),
        (["src/de/**"], ["src/de/app.mo"]),
        (["build", "build/x/deep.mo"], ["build"]),
        (["*.local"], ["src/app.local"]),
        ([".env.local"], ["src/.env.local"]),
        (["link/*"], []),
        (["src/tracked.mo"], []),
        ([".git"], []),
        (["home/*"], []),
    ],
)
def test_what_an_entry_lends(tmp_path, share, lent):
    write(tmp_path, dict.fromkeys([*SNAPSHOT, *IGNORED, ".git/a.mo", "home/password"], ""))
    (tmp_path / "link").symlink_to("build/x")
    assert sharing.find(tmp_path, [*SNAPSHOT, "link"], share, [tmp_path / "home"]) == lent
    assert all(sharing.is_shared(path, share) for path in lent)
    assert sharing.unmatched([*share, "node_modules"], lent) == ([] if lent else share)


def test_too_many_matches_are_refused(tmp_path):
    write(tmp_path, {f"{number}.mo": "" for number in range(limits.SHARED_COUNT + 1)})
    with pytest.raises(LimitExceeded, match="Name the folders"):
        sharing.find(tmp_path, [], ["*.mo"])
