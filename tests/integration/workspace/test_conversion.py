"""Relay's checkouts and commits, compared with those of Git itself in a clone."""

import os
import random
import time
from datetime import UTC, datetime

import pytest

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.workspace import conversion, own_commits
from relay.workspace import git as relay_git
from tests.support.repositories import ROT13, configure, with_lfs, with_vault
from tests.support.things import commit, contents, git, repository, write

ATTRIBUTES = (
    *("text", "-text", "text=auto", "eol=crlf", "eol=lf", "text=auto eol=crlf", "binary", "ident"),
    *("filter=rot", "filter=rot eol=crlf", "filter=lossy", "filter=named", "filter=lfs -text"),
    "working-tree-encoding=ISO-8859-1",
)
FILTERS = {
    "filter.rot.clean": ROT13,
    "filter.rot.smudge": ROT13,
    "filter.lossy.clean": "sed /secret/d",
    "filter.named.clean": "echo %f; cat",
    "filter.named.smudge": "tail -n +2",
    "filter.lfs.process": "git-lfs filter-process",
}
FOLDERS, SUFFIXES = ("", "src/", "src/é t/", "-docs/"), ("a", "b", "c", "d")
LINES = (b"plain", b"a secret", b"$Id$", b"caf\xe9", b"", b"x" * 3000)


def any_rules(chance):
    suffixes = chance.sample(SUFFIXES, chance.randint(2, 4))
    return "".join(f"*.{suffix} {chance.choice(ATTRIBUTES)}\n" for suffix in suffixes)


def any_text(chance):
    ends = chance.choice(([b"\n"], [b"\r\n"], [b"\n", b"\r\n"], [b"\n", b"\0\n"]))
    return b"".join(chance.choice(LINES) + chance.choice(ends) for _ in range(chance.randint(0, 5)))


def any_files(chance, count):
    return {
        f"{chance.choice(FOLDERS)}{chance.getrandbits(20)}.{chance.choice(SUFFIXES)}": any_text(
            chance
        )
        for _ in range(count)
    }


def edit(chance, root, names):
    edited, gone, moved, executable, link, folder, *others = chance.sample(names, 9)
    write(root, {name: any_text(chance) + b"edited\r\n" for name in (edited, *others)})
    for name in (edited, *others):  # Git goes by the time if the size is the same
        os.utime(root / name, (1, 1))
    (root / moved).rename(root / f"moved.{chance.choice(SUFFIXES)}")
    (root / executable).chmod(0o755)
    for name in (gone, link, folder):
        (root / name).unlink()
    (root / link).symlink_to("moved.a")
    write(root, {f"{folder}/inside.a": any_text(chance), **any_files(chance, 5)})
    write(root, {"new/.gitattributes": any_rules(chance), "new/file.b": any_text(chance)})


def on_disk(store, root):
    with store.scratch() as scratch:
        index = scratch.cwd.with_name("index")
        return relay_git.record(store.at(root, index), list(contents(root)), ())


@pytest.mark.parametrize("seed", range(int(os.environ.get("PYTEST_SEED_COUNT", 8))))
def test_a_checkout_and_a_commit_equal_those_of_git_in_a_clone(store, tmp_path, seed):
    chance, clone = random.Random(seed), tmp_path / "clone"
    settings = FILTERS | {
        "core.autocrlf": chance.choice(("false", "false", "true", "input")),
        "core.eol": chance.choice(("lf", "lf", "crlf")),
        "core.attributesFile": str(write(tmp_path, {"rules": any_rules(chance)}) / "rules"),
        "user.name": "Test",
        "user.email": "test@example.com",
    }
    # This was committed before the attributes came, so `text=auto` leaves its line ends alone.
    project = repository(tmp_path / "project", {"early.txt": "one\r\n"})
    configure(project, settings)
    files = any_files(chance, 14)
    rules = {".gitattributes": f"*.txt text=auto\n{any_rules(chance)}"}
    base = commit(project, {**files, **rules, "src/.gitattributes": any_rules(chance)})
    git(tmp_path, "clone", "-q", *(f"-c{k}={v}" for k, v in settings.items()), project, clone)

    found = relay_git.repository(project)
    start = conversion.of_commit(store, found, base)
    assert store.entries(start) == store.entries(on_disk(store, clone))

    os.utime(clone / ".git/index", (time.time() + 60,) * 2)  # or Git reads unchanged files again
    edit(chance, write(clone, {"early.txt": "one\r\ntwo\r\n"}), sorted(files))
    tree = on_disk(store, clone)
    theirs = commit(clone, {})
    described = own_commits.Description(base, "Change", "W-t", tree, datetime.now(UTC))
    ours = own_commits.make(found, conversion.added(store, found, base, start, tree), described)
    for shown in (("ls-tree", "-r"), ("show", "-s", "--format=%T %P %an %ae %cn %ce")):
        assert git(project, *shown, ours) == git(clone, *shown, theirs)
    assert git(project, "status", "--porcelain") == ""


@pytest.mark.parametrize("kind", ["worktree", "--sparse", "--depth=1", "--filter=blob:none"])
def test_the_kind_of_checkout_makes_no_difference(store, project, tmp_path, kind):
    with_vault(project)
    with_lfs(project)
    configure(project, {"uploadpack.allowFilter": "true"})
    if kind == "worktree":
        git(project, "worktree", "add", "-q", tmp_path / "other")
    else:
        git(tmp_path, "clone", "-q", kind, f"file://{project}", "other")
        configure(tmp_path / "other", FILTERS)
    found, base = relay_git.repository(tmp_path / "other"), git(project, "rev-parse", "HEAD")
    start = conversion.of_commit(store, found, base)
    assert start == on_disk(store, project)
    expected = commit(project, {"vault/key": "secret\n", "new.bin": "new\n"})
    added = conversion.added(store, found, base, start, on_disk(store, project))
    assert added == git(project, "rev-parse", f"{expected}^{{tree}}")
    assert not (found.cwd / ".git/hooks/pre-push").exists()  # which git-lfs installs if it can


def test_a_file_that_is_too_large_once_filled_in_is_refused(store, project, monkeypatch):
    with_lfs(project)
    commit(project, {"large.bin": "x" * 2048})
    monkeypatch.setattr(limits, "FILE", 1024)
    with pytest.raises(LimitExceeded, match=r"large\.bin .*lfs\.fetchexclude"):
        conversion.of_commit(store, relay_git.repository(project), "HEAD")
    configure(project, {"lfs.fetchexclude": "large.bin"})
    files = store.entries(conversion.of_commit(store, relay_git.repository(project), "HEAD"))
    assert b"size 2048" in store.read(files["large.bin"].blob)
