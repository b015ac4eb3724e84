"""A commit or the index, compared with a snapshot: only what Git calls changed may differ."""

import pytest

from relay.base.errors import Refused
from relay.workspace import changes, snapshot, versions
from relay.workspace.git import repository as git_at
from tests.support.things import commit, contents, git, repository, write


@pytest.fixture
def changed(store):
    """Each changed path with its old and new bytes. It also checks that .git is left alone."""

    def compare(root, base="HEAD", staged=False):
        top = next(folder for folder in (root, *root.parents) if (folder / ".git").exists())
        before = contents(top / ".git")
        tree, _ = snapshot.take(store, snapshot.survey(store, root, (), []))
        old = versions.of_commit(store, git_at(root), base, tree)
        new = versions.of_index(store, git_at(root), tree) if staged else tree
        assert contents(top / ".git") == before
        return {
            c.path: tuple(e != changes.NO_ENTRY and store.read(e.blob) for e in (c.old, c.new))
            for c in changes.between(store, old, new)
        }

    return compare


def test_the_working_tree_counts_untracked_files_and_the_index_does_not(project, changed):
    git(write(project, {"value.txt": "staged\n", "added.txt": "a\n"}), "add", "-A")
    write(project, {"value.txt": "later\n", "new.txt": "n\n", ".env": "A=1\n", "soon.txt": "s\n"})
    git(project, "add", "--intent-to-add", "soon.txt")
    (project / "notes.txt").unlink()
    assert changed(project) == {
        "added.txt": (False, b"a\n"),
        "new.txt": (False, b"n\n"),
        "notes.txt": (b"notes\n", False),
        "soon.txt": (False, b"s\n"),
        "value.txt": (b"old\n", b"later\n"),
    }
    assert changed(project, staged=True) == {
        "added.txt": (False, b"a\n"),
        "value.txt": (b"old\n", b"staged\n"),
    }


@pytest.mark.parametrize("staged", [False, True])
def test_line_ends_and_filters_change_nothing_and_apply_to_the_old_file(project, changed, staged):
    for way in ("clean", "smudge"):
        git(project, "config", f"filter.turn.{way}", "tr a-z n-za-m")
    attributes = "*.txt text eol=crlf\n*.big filter=turn\n"
    commit(project, {".gitattributes": attributes, "a.big": "abc", "b.big": "abc", "c.txt": "c\n"})
    write(project, {"notes.txt": "notes\r\n", "a.big": "abc"})
    assert changed(project, staged=staged) == {}
    git(write(project, {"value.txt": "new\r\n", "b.big": "xyz"}), "add", "value.txt", "b.big")
    assert changed(project, staged=staged) == {
        "b.big": (b"abc", b"xyz"),
        "value.txt": (b"old\r\n", b"new\r\n"),
    }


def test_a_submodule_is_compared_by_its_files(project, tmp_path, changed):
    library = repository(tmp_path / "library", {"a.py": "1\n", "b.py": "b\n"})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    commit(project, {})
    assert changed(project) == {}
    commit(project / "lib", {"a.py": "2\n"})
    assert changed(project, staged=True) == {}
    assert changed(project) == {"lib/a.py": (b"1\n", b"2\n")}
    git(project, "update-index", "--cacheinfo", f"160000,{'1' * 40},lib")
    with pytest.raises(Refused, match="submodule lib lacks the commit"):
        changed(project, staged=True)


def test_a_changed_submodule_that_is_not_checked_out_is_named(project, store, changed):
    for name in ("same", "moved"):
        (project / name).mkdir()
        git(project, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},{name}")
    git(project, "commit", "-qm", "Add both")
    git(project, "update-index", "--cacheinfo", f"160000,{'2' * 40},moved")
    assert changed(project) == {}
    assert versions.absent_submodules(store, git_at(project), ["HEAD"]) == ["moved"]


def test_a_subfolder_is_compared_alone(project, store, changed):
    commit(project, {"app/é a.txt": "1\n", "app/b.txt": "b\n"})
    write(project, {"app/é a.txt": "2\n", "value.txt": "new\n"})
    assert changed(project / "app") == {"é a.txt": (b"1\n", b"2\n")}
    outside = [
        versions.count_outside(
            store, git_at(project / "app"), versions.diff_arguments("HEAD", None, staged=staged)
        )
        for staged in (False, True)
    ]
    assert outside == [1, 0]


def test_what_a_sparse_checkout_leaves_out_is_not_deleted(project, changed):
    commit(project, {"in/a": "1\n", "out/b": "b\n"})
    commit(project, {"in/a": "2\n", "out/b": "c\n"})
    git(project, "sparse-checkout", "set", "--sparse-index", "in")
    assert changed(project, "HEAD~") == {"in/a": (b"1\n", b"2\n")}
    assert changed(project, staged=True) == {}


def test_before_the_first_commit_everything_is_new(tmp_path, changed):
    git(root := write(tmp_path / "new", {"a": "a\n"}), "init", "-q")
    assert changed(root, None) == {"a": (False, b"a\n")}
    assert changed(root, None, staged=True) == {}


def test_a_conflict_in_the_index_is_refused(project, changed):
    commit(project, {"value.txt": "one\n"})
    commit(project, {"value.txt": "two\n"})
    git(project, "read-tree", "-m", "HEAD~", "HEAD", "HEAD~2")
    with pytest.raises(Refused, match="unmerged"):
        changed(project, staged=True)
