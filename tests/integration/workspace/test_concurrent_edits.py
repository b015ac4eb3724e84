"""A person saves, or Relay crashes, at any moment of a delivery. Nothing they wrote is lost."""

import errno
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from relay.base import files
from relay.base.errors import Conflict
from relay.base.home import Home
from relay.legacy import installation
from relay.legacy.project import Project
from relay.workspace import apply, merge, result_file
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import FILE, LINK
from relay.workspace.working_tree import entry_of
from tests.support.things import contents, contract_file, git, write

CALLS = "stat lstat open readlink scandir listdir mkdir rmdir rename replace link symlink unlink"
# A file's old and new content. Text is a link's target, and None is no file.
KINDS = {
    "changed": {"x": (b"old\n", b"new\n")},
    "added": {"d/x": (None, b"added\n")},
    "deleted": {"e/x": (b"doomed\n", None)},
    "file to folder": {"f": (b"file\n", None), "f/x": (None, b"inner\n")},
    "folder to file": {"g/x": (b"deep\n", None), "g": (None, b"flat\n")},
    "file to link": {"l": (b"plain\n", "nowhere")},
}
LAST = {"z": (b"last\n", b"LAST\n")}
EVERYTHING = {path: pair for kind in (*KINDS.values(), LAST) for path, pair in kind.items()}
WAYS = ("in place", "append", "rename", "open file", "folder", "link", "delete")


class Crash(BaseException):
    """Passes through every handler, as kill -9 would."""


def crash():
    raise Crash


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left")


def refuse(*arguments, **options):
    raise PermissionError(errno.EPERM, "Operation not permitted")


@pytest.fixture(params=[True, False], ids=["links", "no links"])
def hard_links(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(os, "link", refuse)
    return request.param


@contextmanager
def intercepted(before):
    """Call `before` ahead of each file system call. After a Crash, no call gets through."""
    busy = dead = False

    def wrap(real):
        def call(*arguments, **options):
            nonlocal busy, dead
            if dead:
                raise Crash
            if not busy:
                busy = True
                try:
                    before()
                except Crash:
                    dead = True
                    raise
                finally:
                    busy = False
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for module, name in [(io, "open"), *((os, name) for name in (*CALLS.split(), "chmod"))]:
            patch.setattr(module, name, wrap(getattr(module, name)))
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


class Scene:
    """A workspace, a change to deliver to it, and a person who remembers what they wrote."""

    def __init__(self, folder, plan):
        files.remove(folder)
        self.root, self.home, self.plan = folder / "tree", Home(folder / "home"), plan
        (self.root / ".git").mkdir(parents=True)
        write(self.root, {path: old for path, (old, _) in plan.items() if old})
        self.blobs, self.saved, self.late, self.messages = {}, set(), set(), []
        self.changes = [Change(path, *map(self.entry, plan[path])) for path in sorted(plan)]
        self.journal, self.before = (
            apply.journal_of(self.home, self.root, "W", "1"),
            contents(self.root),
        )
        self.after = {
            path: new if isinstance(new, str) else (new, False)
            for path, (_, new) in plan.items()
            if new
        }
        self.stack, self.numbers, self.overwritten = ExitStack(), itertools.count(), False
        self.open = {
            path: self.stack.enter_context((self.root / path).open("ab", buffering=0))
            for path in self.before
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()

    def entry(self, content):
        if content is None:
            return NO_ENTRY
        data = os.fsencode(content)
        entry = entry_of(LINK if isinstance(content, str) else FILE, data)
        self.blobs[entry.blob] = data
        return entry

    def read(self, blob):
        return self.blobs[blob]

    def deliver(self, events=None, action=None):
        """`events` maps the number of a file system call to what happens just before it."""
        self.calls = 0

        def before():
            self.calls += 1
            (events or {}).get(self.calls - 1, lambda: None)()

        try:
            with intercepted(before), apply.exclusive(self.home, self.root):
                action() if action else apply.apply(self, self.root, self.changes, self.journal)
        except (Conflict, OSError) as error:
            self.messages.append(str(error))
            return "conflict"
        except Crash:
            return "crash"
        return "done"

    def edit(self, way, path):
        file, text = self.root / path, f"<mine {next(self.numbers)}>".encode()
        if way == "open file":
            if path in self.open and os.fstat(self.open[path].fileno()).st_nlink:
                self.open[path].write(text)
                self.saved.add(text)
                self.late.add(text)
            elif path in self.open:
                assert self.overwritten, "Relay deleted a file that a program had open."
            return
        if any(up.is_symlink() or up.is_file() for up in file.parents) or file.is_dir():
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        if way != "append" or file.is_symlink():  # they discard what they replace
            self.overwritten = True
            self.saved -= {t for t in self.saved if t in bytes_in(file)}
            if way != "in place" or file.is_symlink():
                file.unlink(missing_ok=True)
        if way == "link":
            file.symlink_to(text.decode())
        elif way == "folder":
            write(file, {"mine": text})
        elif way != "delete":
            with file.open("ab" if way == "append" else "wb") as opened:
                opened.write(text)
        self.saved |= set() if way == "delete" else {text}

    def assert_nothing_is_lost(self):
        """Each save is in the tree or where a message says. One to an open file may be late."""
        displaced = self.root / ".git/relay-displaced"
        in_tree = b"".join(bytes_in(self.root / path) for path in contents(self.root))
        for text in (text for text in self.saved if text not in in_tree):
            places = [file for file in displaced.rglob("*") if text in bytes_in(file)]
            assert places, f"{text} is lost. {self.messages}"
            named = any(str(p) in m for m in self.messages for p in (places[0], places[0].parent))
            assert named or text in self.late, f"{text} is only in {places}. {self.messages}"

    def assert_old_files_are_kept(self):
        for path, (old, _) in self.before.items():
            if bytes_in(self.root / path) != old:
                (kept,) = self.root.glob(f".git/relay-displaced/*/old/{path}")
                assert kept.read_bytes() == old
                named = str(kept).removesuffix(f"/{path}") in self.messages[0]
                assert named or self.plan[path][1] is None

    def others(self, tree, path):
        top = path.partition("/")[0]
        return {name: value for name, value in tree.items() if name.partition("/")[0] != top}


def bytes_in(file):
    if file.is_symlink():
        return os.fsencode(os.readlink(file))
    return file.read_bytes() if file.is_file() else b""


def scenes(folder, plan, action=lambda scene: None):
    """A fresh scene for each file system call of an undisturbed delivery, with its number."""
    with Scene(folder / "scene", plan) as scene:
        assert scene.deliver(action=action(scene)) == "done"
    for number in range(scene.calls):
        with Scene(folder / "scene", plan) as fresh:
            yield number, fresh


def test_a_save_to_the_last_of_200_files_survives_their_delivery(bench, monkeypatch):
    names = [f"src/{number:03}.txt" for number in range(200)]
    before = contents(write(bench.project, dict.fromkeys(names, "a\nb\nc\n")))
    first, last, saves = bench.project / names[0], bench.project / names[-1], []
    bench.agent.steps = ["echo new > value.txt; sed -i s/a/A/ src/*"]
    bench.submit()
    bench.work("attempt", "verify", "decide")

    def then_save(real):
        def call(source, target, **options):
            real(source, target, **options)
            if Path(target) == first and not saves:
                saves.append(last.write_text("a\nb\nmine\n"))

        return call

    for name in ("link", "rename", "replace"):
        monkeypatch.setattr(os, name, then_save(getattr(os, name)))
    view = bench.work()
    assert contents(bench.project) == before | {names[-1]: (b"a\nb\nmine\n", False)}
    assert view["workflow"]["state"] != "COMPLETED"
    assert "Nothing was written." in view["attention"][0]["message"]
    assert f"began: {names[-1]}." in view["attention"][0]["message"]

    bench.client.apply(bench.run_id, bench.project, merge=True)
    assert (first.read_text(), last.read_text()) == ("A\nb\nc\n", "A\nb\nmine\n")
    assert bench.view()["workflow"]["state"] == "COMPLETED"


@pytest.mark.parametrize(
    ("kind", "way", "path"),
    [
        *(("changed", way, "x") for way in WAYS),
        ("added", "in place", "d/x"),
        ("added", "link", "d"),
        ("deleted", "append", "e/x"),
        ("deleted", "open file", "e/x"),
        ("file to folder", "rename", "f"),
        ("folder to file", "in place", "g/other"),
        ("file to link", "in place", "l"),
    ],
)
def test_an_edit_before_any_call_is_kept_and_the_rest_is_all_or_nothing(
    tmp_path, hard_links, kind, way, path
):
    outcomes = Counter()
    for number, scene in scenes(tmp_path, KINDS[kind] | LAST):
        begun = []

        def edit(scene=scene, begun=begun):
            begun.append(bytes_in(scene.root / "z") != b"last\n")
            scene.edit(way, path)

        outcomes[outcome := scene.deliver({number: edit})] += 1
        scene.assert_nothing_is_lost()
        expected = scene.after if outcome == "done" else scene.before
        assert scene.others(contents(scene.root), path) == scene.others(expected, path)
        if outcome == "conflict":
            assert re.search(f"(began|also holds): {path[0]}", scene.messages[0])
        elif scene.saved:
            assert begun == [True], "An edit before the last write went unnoticed."
    assert set(outcomes) == {"conflict", "done"}


@pytest.mark.parametrize("way", ["in place", "rename", "append"])
def test_an_edit_at_any_moment_of_an_undo_is_kept(tmp_path, hard_links, way):
    def run(scene, number):
        def before():
            nonlocal seen
            if seen is None and bytes_in(scene.root / "x") == b"new\n":
                seen = scene.calls
                scene.edit("append", "z")
            if seen is not None and scene.calls == seen + number:
                scene.edit(way, "x")

        seen = None
        assert scene.deliver(dict.fromkeys(range(2000), before)) == "conflict"
        return scene.calls - seen

    for number in itertools.count():
        with Scene(tmp_path / "scene", KINDS["changed"] | LAST) as scene:
            if run(scene, number) < number:
                break
            scene.assert_nothing_is_lost()
            assert b"<mine 1>" in bytes_in(scene.root / "x")
            if b"new\n" in bytes_in(scene.root / "x"):
                assert "Only this was written: x." in scene.messages[0]
    assert number > 20


@pytest.mark.parametrize("kind", KINDS)
def test_a_delivery_finishes_after_a_crash_before_any_call(tmp_path, hard_links, kind):
    for number, scene in scenes(tmp_path, KINDS[kind] | LAST):
        assert scene.deliver({number: crash}) == "crash"
        unfilled = [path for path, found in contents(scene.root).items() if found == (b"", False)]
        if unfilled and not hard_links:
            assert scene.deliver() == "conflict"
            assert f"began: {unfilled[0]}." in scene.messages[0]
            scene.assert_old_files_are_kept()
        else:
            assert (scene.deliver(), contents(scene.root)) == ("done", scene.after)


@pytest.mark.parametrize("way", ["open file", "append"])
def test_an_edit_after_a_crash_before_any_call_is_found(tmp_path, hard_links, way):
    for number, scene in scenes(tmp_path, KINDS["changed"] | LAST):
        scene.deliver({number: crash})
        delivered = bytes_in(scene.root / "x") == b"new\n"
        if not hard_links and any(scene.root.glob(".git/relay-displaced/*/new/x")):
            delivered = False  # while its draft is there, an edited copy could be anyone's file
        if not hard_links and contents(scene.root).get("z") == (b"", False):
            delivered = False  # the crash left a copy unfilled
        scene.edit(way, "x")
        scene.late.clear()
        outcome = scene.deliver()
        scene.assert_nothing_is_lost()
        if delivered and way == "append":  # it conflicts if the crash came just before the journal
            assert bytes_in(scene.root / "x") == b"new\n<mine 0>"
            assert bytes_in(scene.root / "z") == b"LAST\n"
        else:
            assert outcome == "conflict"


def test_an_error_at_any_call_leaves_all_or_nothing(tmp_path, hard_links):
    for number, scene in scenes(tmp_path, KINDS["changed"] | KINDS["deleted"] | LAST):
        scene.deliver({number: fill_the_disk})
        assert contents(scene.root) in (scene.before, scene.after), scene.messages
        assert (scene.deliver(), contents(scene.root)) == ("done", scene.after)


EDITS = st.tuples(st.sampled_from(WAYS), st.sampled_from([*EVERYTHING, "d", "e", "g/other"]))


@settings(max_examples=100, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=True), st.lists(EDITS, min_size=1, max_size=4), st.integers(0, 2))
def test_whatever_happens_each_save_is_in_the_tree_or_named(
    tmp_path, hard_links, random, edits, crashes
):
    with Scene(tmp_path / "scene", EVERYTHING) as scene:
        scene.deliver()
    calls = scene.calls
    with Scene(tmp_path / "scene", EVERYTHING) as scene:
        runs = [{random.randrange(calls): crash} for _ in range(crashes)] + [{}]
        for edit in edits:
            moment = random.randrange(calls // 3, calls)
            random.choice(runs)[moment] = lambda edit=edit: scene.edit(*edit)
        for events in runs:
            scene.deliver(events)
        scene.assert_nothing_is_lost()


def test_a_journal_of_the_first_release_rolls_forward(tmp_path):
    with Scene(tmp_path / "scene", KINDS["changed"] | KINDS["added"] | LAST) as scene:
        write(scene.root, {"d/x": "added\n", "x": "new\nand edited\n"})
        scene.journal.write_bytes(b"d/x\0x\0")
        assert scene.deliver() == "done"
        assert contents(scene.root) == scene.after | {"x": (b"new\nand edited\n", False)}


def test_a_file_with_the_name_of_a_draft_is_left_alone(tmp_path):
    with Scene(tmp_path / "scene", LAST) as scene:
        write(scene.root, {".relay-draft": "mine"})
        files.create(scene.root / "new", b"")
        assert (scene.deliver(), (scene.root / ".relay-draft").read_text()) == ("done", "mine")


def test_a_file_system_without_links_or_modes_gets_its_delivery(tmp_path, monkeypatch):
    """As on FAT, where each file is executable whatever chmod is told."""
    chmod = os.chmod
    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(os, "chmod", lambda path, mode, **options: chmod(path, 0o755))
    with Scene(tmp_path / "scene", KINDS["added"]) as scene:
        assert (scene.deliver(), contents(scene.root)) == ("done", {"d/x": (b"added\n", True)})


def test_a_project_is_set_up_without_hard_links(project, monkeypatch):
    monkeypatch.setattr(os, "link", refuse)
    before = contents(project)
    installation.install(Project(project))
    assert (project / installation.GUIDE).read_text()
    assert installation.uninstall(Project(project)) == []
    assert contents(project) == before


def deliver_to_a_mount(folder, mount):
    """Runs in a mount namespace. Crashes, or saves a file, before every fifth call."""
    plan = {"m/x": (b"old\n", b"new\n"), "m/d/y": (None, b"added\n")} | LAST

    @contextmanager
    def mounted():
        with Scene(folder / "scene", plan) as scene:
            point = scene.root / "m"
            subprocess.run(["mount", *mount.split(), point], cwd=point, check=True)
            write(point, {"x": "old\n"})
            yield scene
        subprocess.run(["umount", point], check=True)

    def tree(scene):
        return {k: v for k, v in contents(scene.root).items() if ".relay-displaced" not in k}

    with mounted() as scene:
        assert (scene.deliver(), tree(scene)) == ("done", scene.after), scene.messages
        assert [f.read_text() for f in scene.root.glob("m/.relay-*/*/old/m/x")] == ["old\n"]
    for number in range(0, scene.calls, 5):
        with mounted() as scene:
            scene.deliver({number: crash})
            assert (scene.deliver(), tree(scene)) == ("done", scene.after), scene.messages
        with mounted() as scene:
            outcome = scene.deliver({number: lambda s=scene: s.edit("append", "z")})
            scene.assert_nothing_is_lost()
            expected = scene.after if outcome == "done" else scene.before
            assert scene.others(tree(scene), "z") == scene.others(expected, "z")


@pytest.mark.parametrize("mount", ["-t tmpfs tmpfs", "--bind ."])
def test_a_workspace_may_span_two_mounts(tmp_path, pytestconfig, mount):
    call = (
        "from tests.integration.workspace.test_concurrent_edits import *\n"
        f"deliver_to_a_mount(Path({str(tmp_path)!r}), {mount!r})"
    )
    command = ["unshare", "-Urm", sys.executable, "-c", call]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True, timeout=120)


@pytest.mark.parametrize(("days", "edited", "kept"), [(29, 0, 1), (31, 0, 0), (31, 1, 1)])
def test_displaced_files_expire_unless_edited(tmp_path, days, edited, kept):
    with Scene(tmp_path / "scene", LAST) as scene:
        scene.deliver()
        if edited:
            scene.edit("open file", "z")
        (record,) = scene.home.machine.glob("displaced-*/*")
        os.utime(record, (then := time.time() - days * 86400, then))
        with apply.exclusive(scene.home, scene.root):
            assert len(list(scene.root.glob(".git/relay-displaced/*/old/z"))) == kept


def test_displaced_files_are_hidden_from_git_where_there_is_no_git_folder(tmp_path):
    with Scene(tmp_path / "scene", LAST) as scene:
        shutil.rmtree(scene.root / ".git")
        assert scene.deliver() == "done"
        assert [f.read_text() for f in scene.root.glob(".relay-displaced/*/old/z")] == ["last\n"]
        git(scene.root, "init", "-q")
        assert git(scene.root, "status", "--porcelain") == "?? z"


def test_a_save_after_a_merge_has_read_the_file_is_kept(bench, monkeypatch):
    bench.run("echo new > value.txt; echo more >> notes.txt", deliver="patch")
    write(bench.project, {"notes.txt": "first\nnotes\n"})
    real = merge._merge_file

    def blend(*arguments, **options):
        write(bench.project, {"notes.txt": "second\nnotes\n"})
        return real(*arguments, **options)

    monkeypatch.setattr(merge, "_merge_file", blend)
    with pytest.raises(Conflict, match=r"Nothing was written.* notes\.txt"):
        bench.client.apply(bench.run_id, bench.project, merge=True, check=False)
    assert (bench.project / "notes.txt").read_text() == "second\nnotes\n"


@pytest.mark.parametrize("replaces", [False, True])
def test_a_save_to_the_result_file_at_any_moment_is_kept(bench, tmp_path, replaces):
    path = "docs/agent-results/T-1.json"
    bench.run("echo new > value.txt", task=contract_file(tmp_path, result_contract=path))
    earlier = (bench.project / path).read_bytes()
    document = json.loads(earlier) | {"summary": "Another."}

    def publish(scene):
        return lambda: result_file.publish(scene.root, path, "T-1", document, scene.journal)

    for number, scene in scenes(tmp_path, {path: (earlier if replaces else None, None)}, publish):
        scene.deliver({number: lambda s=scene: s.edit("in place", path)}, publish(scene))
        scene.assert_nothing_is_lost()


@pytest.mark.parametrize("way", ["in place", "rename", "append"])
@pytest.mark.parametrize(("old", "new"), [(None, b"new"), (b"old", b"new"), (b"old", None)])
def test_a_save_at_any_moment_of_a_single_write_is_kept(tmp_path, hard_links, way, old, new):
    def change(scene):
        file = scene.root / "x"
        return lambda: files.replace_unchanged(file, old, new) if old else files.create(file, new)

    for number, scene in scenes(tmp_path, {"x": (old, new)}, change):
        scene.deliver({number: lambda s=scene: s.edit(way, "x")}, change(scene))
        assert b"<mine 0>" in bytes_in(scene.root / "x")
        assert all(name == "x" or name in scene.messages[0] for name in contents(scene.root))


def test_an_uninstall_keeps_a_file_that_is_saved_after_it_was_judged(project, monkeypatch):
    installation.install(Project(project))
    real = installation._is_edited

    def judge(project, manifest, path):
        verdict = real(project, manifest, path)
        if path == installation.GUIDE:
            write(project.root, {path: "mine"})
        return verdict

    monkeypatch.setattr(installation, "_is_edited", judge)
    assert installation.uninstall(Project(project)) == [installation.GUIDE]
    assert (project / installation.GUIDE).read_text() == "mine"
