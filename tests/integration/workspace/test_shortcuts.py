"""What makes a first snapshot or a warm copy quick must never change what it holds."""

import itertools
import os
import shutil
import time
from contextlib import suppress

import pytest

from relay.workspace import snapshot, stamps
from relay.workspace.git import MANY_FILES, Git, Store
from tests.support.copies import copy_of, origin_of, sh, survey, take
from tests.support.things import commit, contents, eventually, git, repository, write

FILES = {f"{n % 3}/{'x' * (n % 9)}{n}.txt": f"{n}\n" for n in range(MANY_FILES + 20)}
STATUS = "git diff-files --name-only; git status --porcelain; git fsck --no-dangling"


class Crash(BaseException):
    pass


@pytest.fixture
def large(tmp_path):
    root = repository(tmp_path / 'a "large": one', {**FILES, "value.txt": "old\n"})
    git(root, "gc", "-q")
    return root


@pytest.fixture
def commands(monkeypatch):
    """The Git commands that Relay has run. `crash_at` is how many it gets to run."""

    class Commands(list):
        crash_at = None

    def run(self, *args, **options):
        if ran.crash_at is not None and len(ran) >= ran.crash_at:
            raise Crash
        ran.append(args[0])
        return real(self, *args, **options)

    ran, real = Commands(), Git.run
    monkeypatch.setattr(Git, "run", run)
    return ran


def test_a_first_snapshot_takes_the_users_objects_but_not_the_word_of_their_index(store, large):
    commit(large, {".gitattributes": "dos.txt eol=crlf\n", "dos.txt": "a\r\n", "staged": "1"})
    sh(large, "git update-index --assume-unchanged value.txt; echo new > value.txt")
    sh(large, "echo 2 > staged; git add staged; echo 3 > staged")
    before = contents(large / ".git")
    origin = origin_of(store, large)
    assert contents(large / ".git") == before
    assert len(list(store.path.glob("objects/??/*"))) < 20
    expected = contents(large)
    shutil.rmtree(large)
    with copy_of(store, large, origin=origin) as copy:
        assert contents(copy.path) == expected
        sh(copy.path, "git fsck")


def test_a_repository_that_lacks_a_staged_object_is_read_from_disk(store, large):
    sh(large, "echo lost > lost; git add lost; rm .git/objects/??/*")
    with copy_of(store, large) as copy:
        assert contents(copy.path) == contents(large)


def test_a_crash_in_a_first_snapshot_or_copy_spoils_nothing(tmp_path, large, commands):
    for step in itertools.count(3, 4):
        store, commands.crash_at = Store(tmp_path / str(step) / "objects"), len(commands) + step
        with suppress(Crash), copy_of(store, large):
            break
        commands.crash_at = None
        with copy_of(store, large) as copy:
            assert (contents(copy.path), sh(copy.path, STATUS)) == (contents(large), "")
    assert step > 20


@pytest.mark.parametrize("folder", ["", "0"])
def test_git_sees_the_same_changes_in_a_large_copy(store, large, folder):
    commit(large, {f"0/more/{name}": text for name, text in FILES.items()} | {"0/dos": "a\r\n"})
    commit(large, {"0/edited": "1", "0/tool": ""})
    write(large, {"0/edited": "2", ".git/info/attributes": "dos text\n"})
    for file in large.glob("**/*"):
        os.utime(file, (10**9, 10**9))  # or Git would read each anyway, as too new to trust
    (large / "0/tool").chmod(0o755)
    with copy_of(store, large / folder) as copy:
        assert sh(copy.path, "git diff-files --name-only").split() == [
            "0/dos",
            "0/edited",
            "0/tool",
        ]
        assert sh(copy.path, "git status --porcelain") == sh(large, "git status --porcelain")
        sh(copy.top, "echo 9 > 0/0.txt; git status --porcelain | grep ' M 0/0.txt'; git fsck")


def test_a_copy_that_nothing_has_touched_needs_no_git(store, project, commands):
    origin = origin_of(store, project)
    with copy_of(store, project, origin=origin) as copy:
        write(copy.path, {"stray/file": ""})
    commands.clear()
    with copy_of(store, project, origin=origin) as copy:
        assert copy.capture(origin.tree, origin.ignore_rules, ()) == origin.tree
        assert (commands, contents(copy.path)) == ([], contents(project))


@pytest.mark.parametrize(
    "script",
    [
        "mv a c; mv b a; mv c b",
        "mv a $OUTSIDE/a; ln -s $OUTSIDE/a a",
        "rm a/file; mkdir -p a/file/inner",
        "chmod 0 a/file b",
        "rmdir empty",
        "echo 'exit 1' > .git/hooks/pre-commit",
    ],
)
@pytest.mark.parametrize("way", ["reset", "restore"])
def test_a_copy_is_mended_whatever_was_touched(store, tmp_path, script, way):
    root = repository(tmp_path / "root", {"a/file": "a", "b/file": "b"})
    (root / "empty").mkdir()
    (outside := tmp_path / "outside").mkdir()
    origin = origin_of(store, root)
    with copy_of(store, root, origin=origin) as copy:
        sh(copy.path, f"OUTSIDE={outside}; {script}")
        left = {path: stamps.at(path) for path in outside.rglob("*")}
        getattr(copy, way)(origin.tree)
        assert contents(copy.path) == contents(root)
        assert sh(copy.path, "ls empty .git/hooks").split() == [".git/hooks:", "empty:"]
    assert {path: stamps.at(path) for path in left} == left


def test_where_times_are_coarse_a_file_that_was_just_written_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "_touched", lambda _: 5)
    files = {"old": (1, 1, 1, 4), "new": (2, 1, 1, 5)}
    stamps.settle(tmp_path / "clock", files)
    assert files == {"old": (1, 1, 1, 4), "new": stamps.UNKNOWN}


def test_work_is_captured_though_the_copys_tree_was_pruned_meanwhile(store, project):
    origin = origin_of(store, project)
    with copy_of(store, project, origin=origin) as copy:
        for change in ({}, {"value.txt": "new\n"}):
            (store.path / "whole" / origin.tree).unlink(missing_ok=True)
            (store.path / "objects" / origin.tree[:2] / origin.tree[2:]).unlink()
            write(copy.path, change)
            tree = copy.capture(origin.tree, origin.ignore_rules, ())
            assert store.differing(origin.tree, tree) == list(change)
            assert store.entries(tree).keys() == {"value.txt", "notes.txt"}


def test_a_snapshot_is_used_again_only_while_no_file_is_touched(
    store, project, commands, monkeypatch
):
    monkeypatch.setattr(snapshot, "SETTLED_NANOSECONDS", -(10**9))
    trees = [origin_of(store, project).tree]
    commands.clear()
    assert (take(store, project), "write-tree" in commands) == (trees[0], False)
    for script in ("echo newer > value.txt", "chmod +x value.txt", "touch new", "mv new other"):
        sh(project, script)
        trees.append(origin_of(store, project).tree)
    assert len(set(trees)) == len(trees)


@pytest.mark.parametrize("name", ["project/a", "project"])
def test_a_snapshot_is_not_used_again_if_a_folder_was_away_while_it_was_taken(
    store, tmp_path, monkeypatch, name
):
    """Moving a folder changes the status of none of its files."""

    def is_past():
        (clock := tmp_path / "clock").touch()
        return clock.stat().st_ctime_ns > surveyed_at

    monkeypatch.setattr(snapshot, "SETTLED_NANOSECONDS", 0)
    root = repository(tmp_path / "project", {"a/file": "a", "value.txt": "old\n"})
    found, surveyed_at = survey(store, root), time.time_ns()
    eventually(is_past)
    sh(tmp_path, f"mv {name} away; mkdir {name}")
    store.mark_whole(snapshot.take(store, found)[0])
    sh(tmp_path, f"rmdir {name}; mv away {name}")
    assert store.entries(take(store, root)).keys() == {"a/file", "value.txt"}
