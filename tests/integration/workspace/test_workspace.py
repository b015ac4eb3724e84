"""Snapshots, copies and the scope filter, on real git."""

import os
import subprocess

import pytest

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.workspace import copies, detect, packs
from relay.workspace.git import Store
from tests.support.copies import copy_of, outcome, survey, take
from tests.support.things import contents, git, repository, write


def test_a_snapshot_is_the_working_tree_byte_for_byte(store, tmp_path):
    root = repository(
        tmp_path / "project", {"tracked.log": "kept", "deleted": "", "edited": "before"}
    )
    repository(root / "vendor" / "nested", {"inner.txt": "inner", ".gitignore": "inner.tmp"})
    repository(root / "module", {"part.txt": "part"})
    git(root, "add", "module")
    attributes = "* text=auto eol=lf ident\n*.bin filter=lfs working-tree-encoding=UTF-16\n"
    write(
        root,
        {
            ".gitattributes": attributes,
            ".gitignore": "*.log\n",
            "edited": "after",
            "é/dos.txt": b"$Id$\r\n",
            "a.bin": "x",
        },
    )
    (root / "deleted").unlink()
    (root / "link").symlink_to("/nowhere")
    (root / "edited").chmod(0o755)
    expected = contents(root)
    write(
        root,
        {
            ".git/info/exclude": "mine.txt\n",
            "mine.txt": "",
            "new.log": "",
            "vendor/nested/inner.tmp": "",
            ".relay/x": "",
        },
    )
    os.mkfifo(root / "pipe")
    index = (root / ".git/index").read_bytes()

    with copy_of(store, root) as copy:
        assert contents(copy.path) == expected
    assert (root / ".git/index").read_bytes() == index


def test_a_second_snapshot_follows_every_kind_of_change(store, project):
    write(project, {"folder/a": "", "linked/a": ""})
    git(project, "add", "-A")
    take(store, project)
    subprocess.run(
        "rm -r folder linked notes.txt; echo > folder; mkdir notes.txt; echo > notes.txt/a;"
        "ln -s notes.txt linked; echo new > value.txt",
        shell=True,
        cwd=project,
        check=True,
    )
    with copy_of(store, project) as copy:
        assert contents(copy.path) == contents(project)


def test_untracked_credentials_are_left_out_and_listed(store, project):
    write(project, {"tests/fixture.pem": ""})
    git(project, "add", "-A")
    write(project, {".env": "", "api/.env.local": "", ".env.example": "", "deploy/id_ed25519": ""})
    found = survey(store, project)
    assert found.left_out == [".env", "api/.env.local", "deploy/id_ed25519"]
    assert {"tests/fixture.pem", ".env.example"} < set(found.files)


@pytest.mark.parametrize("place", ["plain", "ignored by a repository above"])
def test_a_folder_without_git_works_and_lends_its_dependencies(store, tmp_path, place):
    if place != "plain":
        repository(tmp_path / "above", {".gitignore": "*"})
    files = {
        "a.py": "",
        ".gitignore": "out",
        "out": "",
        ".venv/x": "",
        "web/b.js": "",
        "web/node_modules/x": "",
    }
    found = survey(store, write(tmp_path / "above" / "folder", files))
    assert sorted(found.files) == [".gitignore", "a.py", "web/b.js"]
    assert found.shared == [".venv", "web/node_modules"]


def test_a_workspace_past_a_limit_is_refused_before_a_file_is_read(store, project, monkeypatch):
    with (project / "data.bin").open("wb") as file:
        file.truncate(50 * 1024**3)
    with pytest.raises(LimitExceeded, match=r"data\.bin is over the limit of 100 MiB"):
        survey(store, project)
    (project / "data.bin").unlink()
    for name, words in (("SNAPSHOT_FILE_COUNT", "1 files"), ("SNAPSHOT", "KiB")):
        monkeypatch.setattr(limits, name, 1)
        with pytest.raises(LimitExceeded, match=words):
            survey(store, project)


def test_a_copy_is_reused_and_comes_back_clean(store, project):
    with copy_of(store, project) as first, copy_of(store, project) as second:
        assert first.path != second.path
        untouched, stamp = (first.path / "notes.txt").stat(), (first.path / "value.txt").stat()
        write(
            first.path,
            {"value.txt": "OLD\n", "src/.git/config": "", ".git/config": "", "stray": ""},
        )
        os.utime(first.path / "value.txt", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    with copy_of(store, project) as again:
        assert sorted(os.listdir(again.path)) == [".git", "notes.txt", "value.txt"]
        assert contents(again.path) == contents(project)
        assert (again.path / "notes.txt").stat().st_ino == untouched.st_ino


def test_new_files_are_judged_by_the_base_trees_ignore_rules(store, project):
    write(
        project,
        {".gitignore": "*.log\n", "sub/.gitignore": "out/\n", ".git/info/exclude": "mine\n"},
    )
    script = """
        echo hidden.py > .gitignore; mkdir sub/out __pycache__
        touch hidden.py a.log mine sub/out/a __pycache__/a"""
    assert outcome(store, project, script) == ([".gitignore", "hidden.py"], {})


@pytest.mark.parametrize(
    "script",
    [
        "ln -s /etc/passwd src/link",
        "ln -s ../../outside src/link",
        "ln -s ../.git/config src/link",
        "ln -s up/.. src/link",
        "ln -s link src/link",
    ],
)
def test_a_link_out_of_the_workspace_is_dropped(store, project, script):
    (project / "src").mkdir()
    (project / "src/up").symlink_to("..")
    assert outcome(store, project, f"{script}; ln -s ../notes.txt src/fine") == (
        ["src/fine"],
        {"src/link": "links out of the workspace"},
    )


@pytest.mark.parametrize(
    ("script", "dropped"),
    [
        ("mv src/a.conf ops/a.conf", ["ops/a.conf", "src/a.conf"]),
        ("mv ops/db.conf src/db.conf; echo extra >> src/db.conf", ["ops/db.conf", "src/db.conf"]),
        ("mv ops/db.conf src/a.conf", ["ops/db.conf", "src/a.conf"]),
        ("rm lib; mkdir lib; echo new > lib/a", ["lib", "lib/a"]),
    ],
    ids=["out of scope", "edited on the way", "over another file", "a file becomes a folder"],
)
def test_a_move_is_dropped_whole(store, project, script, dropped):
    write(project, {"ops/db.conf": "setting\n" * 20, "src/a.conf": "a\n", "lib": "a file\n"})
    kept, reasons = outcome(store, project, f"{script}; echo ok > src/ok", "src/**", "lib/**")
    assert (kept, sorted(reasons)) == (["src/ok"], dropped)


def test_trees_travel_through_postgres_as_what_changed(bench, store, tmp_path):
    root, database = (
        write(tmp_path / "big", {f"f{n}": os.urandom(10_000) for n in range(100)}),
        bench.engine.database,
    )
    first = take(store, root)
    second = take(store, write(root, {"f0": "edited"}))
    packs.upload(database, store, first, None)
    packs.upload(database, store, second, first)
    sizes = dict(bench.sql("SELECT tree, sum(length(data)) FROM packs GROUP BY tree"))
    assert sizes[second] < 10_000 < 1_000_000 < sizes[first]
    elsewhere = Store(tmp_path / "elsewhere" / "objects")
    packs.download(database, elsewhere, second)
    assert len(list(elsewhere.path.glob("objects/pack/*.pack"))) == 1  # the edit adds none
    with copies.borrow(elsewhere, tmp_path / "cache", root, "attempt", second) as copy:
        assert contents(copy.path) == contents(root)


@pytest.mark.parametrize(
    ("files", "checks"),
    [
        ({"tests/test_a.py": "", ".venv/bin/pytest": ""}, ["python -m pytest -q"]),
        ({"tests/test_a.py": ""}, ["python3 -m unittest discover -s tests"]),
        ({"package.json": '\ufeff{"scripts": {"test": "jest"}}', "yarn.lock": ""}, ["yarn test"]),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, []),
        ({"go.mod": "", "Makefile": "test:\n"}, ["go test ./..."]),
        ({"Makefile": "check:\r\ntest: all\r\n"}, ["make test"]),
    ],
)
def test_a_projects_checks_are_detected(tmp_path, files, checks):
    assert detect.checks(write(tmp_path, files)) == checks
