"""`--diff` takes a range as `git diff` does, and one commit as `COMMIT^!`."""

import pytest

from relay.base.errors import NothingChanged, Refused
from relay.reviews.intake import Ask, pack
from relay.workspace import patches
from tests.support.things import commit, git, repository, write


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """`side` forks from `root`, and is merged into `trunk`. The working tree is dirty."""
    root = repository(tmp_path_factory.mktemp("history") / "project", {"root": "root\n"})
    git(root, "tag", "-a", "-m.", "root")
    git(root, "switch", "-qc", "side")
    commit(root, {"side": "side\n"})
    git(root, "switch", "-qc", "trunk", "root")
    git(root, "tag", "before", commit(root, {"trunk": "trunk\n"}))
    git(root, "merge", "-q", "--no-edit", "side")
    git(root, "tag", "unrelated", git(root, "commit-tree", "-m.", "side^{tree}"))
    return write(root, {"side": "dirty\n", "untracked": "dirty\n"})


def reviewed(root, diff, **more):
    ask = Ask(text="Is it right?", workspace_root=root, diff=diff, **more)
    return pack(ask).bundle.attachments


@pytest.mark.parametrize(
    ("named", "as_git_takes_it"),
    [
        *((text, text) for text in ("before..side", "before...side", "side..", "..side")),
        *((text, text) for text in ("side...", "side^!", "HEAD^-", "HEAD^-2", "unrelated..HEAD")),
        ("HEAD^!", "HEAD^1..HEAD"),
        ("root^!", "4b825dc642cb6eb9a060e54bf8d69288fbee4904..root"),
    ],
)
def test_a_range_is_the_change_that_git_shows(history, named, as_git_takes_it):
    diff, *files = reviewed(history, named)
    expected = git(history, "diff", "--name-only", as_git_takes_it, "--").split()
    assert [file.path for file in patches.files(diff.data)] == expected != []
    assert all(file.data == f"{file.name}\n".encode() for file in files)


def test_a_commit_alone_is_still_a_base(history):
    assert [file.name for file in reviewed(history, "HEAD")[1:]] == ["side", "untracked"]


@pytest.mark.parametrize(
    ("named", "words"),
    [
        ("nowhere..HEAD", "'nowhere' is no commit"),
        ("HEAD..--output=x", "is no commit"),
        ("^side..HEAD", "is no commit"),
        ("root..side..HEAD", "is no commit"),
        ("HEAD:root^!", "is no commit"),
        ("^!", "is no commit"),
        ("..", "names no commit"),
        ("HEAD^@", "parents"),
        ("side^-2", "a parent that the commit does not have"),
        ("unrelated...HEAD", "share no history"),
    ],
)
def test_a_bad_range_is_refused(history, named, words):
    with pytest.raises(Refused, match=words):
        reviewed(history, named)


def test_a_range_is_refused_if_it_is_empty_staged_or_cut_off(history, tmp_path):
    with pytest.raises(NothingChanged):
        reviewed(history, "...side")
    with pytest.raises(Refused, match="cannot go with --staged"):
        reviewed(history, "HEAD^!", staged=True)
    git(tmp_path, "clone", "-q", "--depth=1", history.as_uri(), "shallow")
    with pytest.raises(Refused, match="shallow clone lacks the parent"):
        reviewed(tmp_path / "shallow", "HEAD^!")
