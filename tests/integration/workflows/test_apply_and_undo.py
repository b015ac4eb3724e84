"""`relay apply` and `relay undo`."""

import shutil

import pytest

from relay.base.errors import Conflict, Refused
from tests.support.tasks import Tasks
from tests.support.things import commit, contents, git, repository, write

FIX = "echo new > value.txt"
LINES = "".join(f"{number}\n" for number in range(9))


def test_an_unrelated_repository_or_folder_is_refused_and_the_right_one_named(bench, tmp_path):
    bench.run(f"{FIX}; touch added", deliver="patch")
    lookalike = repository(tmp_path / "lookalike", {"value.txt": "old\n", "notes.txt": "other\n"})
    plain = write(tmp_path / "plain", {"value.txt": "mine\n"})
    for folder in (lookalike, plain):
        before = contents(folder)
        for act in (bench.client.undo, lambda *at: bench.client.apply(*at, merge=True)):
            with pytest.raises(Refused, match=f"not the project of .* in {bench.project}, or"):
                act(bench.run_id, folder)
        assert contents(folder) == before


@pytest.mark.parametrize("how", ["clone", "shallow clone", "linked worktree", "export"])
def test_another_clone_takes_the_change_from_any_of_its_folders(bench, tmp_path, how):
    commit(bench.project, {"docs/a.md": "a\n"})
    bench.run(FIX, deliver="patch")
    commit(bench.project, {"later.txt": "later\n"})
    other = tmp_path / "other"
    if how == "linked worktree":
        git(bench.project, "worktree", "add", other)
    else:
        git(tmp_path, "clone", *["--depth=1"] * ("shallow" in how), bench.project.as_uri(), other)
    if how == "export":
        shutil.rmtree(other / ".git")
    assert bench.client.apply(bench.run_id, other if how == "export" else other / "docs")
    assert (other / "value.txt").read_text() == "new\n"
    assert (bench.project / "value.txt").read_text() == "old\n"


def test_a_worktree_or_a_repository_inside_the_workspace_is_not_the_workspace(bench):
    commit(bench.project, {".gitignore": "inside/\n"})
    bench.run(FIX, deliver="patch")
    git(bench.project, "worktree", "add", worktree := bench.project / "inside/feature")
    bench.client.apply(bench.run_id, worktree)
    assert (worktree / "value.txt").read_text() == "new\n"
    with pytest.raises(Refused, match="not the project"):
        bench.client.apply(bench.run_id, repository(bench.project / "inside/other", {"a": ""}))
    assert (bench.project / "value.txt").read_text() == "old\n"


def test_markers_are_not_merged_into_markers(bench):
    bench.run(FIX, deliver="patch")
    write(bench.project, {"value.txt": "mine\n"})
    for message in ("Written, with conflict markers", "First resolve the markers in: value.txt"):
        with pytest.raises(Conflict, match=message):
            bench.client.apply(bench.run_id, bench.project, merge=True)
    assert (bench.project / "value.txt").read_text().count("<<<<<<<") == 1


def test_undo_leaves_the_same_edit_alone_if_it_is_someone_elses(bench):
    never_applied = bench.run(FIX, deliver="patch")["workflow"]["run_id"]
    undone = bench.run(FIX)["workflow"]["run_id"]
    assert bench.client.undo(undone, bench.project) == ["value.txt"]
    bench.run(FIX)
    assert [bench.client.undo(each, bench.project) for each in (never_applied, undone)] == [[], []]
    assert (bench.project / "value.txt").read_text() == "new\n"


def test_undo_takes_back_a_file_that_git_now_ignores(bench):
    before = contents(bench.project)
    bench.run(f"{FIX}; echo made > made.txt; echo made.txt > .gitignore")
    assert bench.client.undo(bench.run_id, bench.project) == [".gitignore", "made.txt", "value.txt"]
    assert contents(bench.project) == before


def test_a_subfolders_change_finds_that_subfolder_from_the_top(bench):
    top = bench.project
    commit(top, {"packages/a/value.txt": "old\n"})
    bench.project = top / "packages/a"
    bench.run(FIX, deliver="patch")
    bench.client.apply(bench.run_id, top)
    assert git(top, "status", "--porcelain").split() == ["M", "packages/a/value.txt"]


@pytest.mark.parametrize("merge", [False, True])
def test_two_patches_that_pass_alone_and_fail_together_are_not_both_written(bench, merge):
    tasks = Tasks(bench)
    first, second = (
        tasks.start(name, f"touch {name}", check="! test -e a -a -e b", deliver="patch")
        for name in "ab"
    )
    bench.work()
    bench.client.apply(first, bench.project)
    with pytest.raises(Conflict, match=r"Nothing was written. Merged .* fails .* --no-check"):
        bench.client.apply(second, bench.project, merge=merge)
    assert not (bench.project / "b").exists()
    notes = []
    bench.client.apply(second, bench.project, merge=merge, check=False, notify=notes.append)
    assert (bench.project / "b").exists()
    assert notes == ["No check has seen the working tree as it is now."]


def test_a_merge_that_undoes_what_the_change_mended_is_refused(bench):
    write(bench.project, {"list.txt": LINES})
    check = "grep -q one list.txt && grep -q 7 list.txt"
    bench.run("sed -i s/1/one/ list.txt", check=[check], deliver="patch")
    write(bench.project, {"list.txt": (mine := LINES.replace("7", "seven"))})
    with pytest.raises(Conflict, match="the change fails"):
        bench.client.apply(bench.run_id, bench.project, merge=True)
    assert (bench.project / "list.txt").read_text() == mine


def test_a_tree_that_fails_anyway_takes_the_change_with_a_warning(bench, monkeypatch):
    bench.run(FIX, check=["grep -qx notes notes.txt"], deliver="patch")
    write(bench.project, {"notes.txt": "broken\n"})
    monkeypatch.chdir(bench.project)
    assert "with the change and without it" in bench.relay("apply", bench.run_id)
    assert (bench.project / "value.txt").read_text() == "new\n"


def test_the_same_edit_by_two_tasks_is_not_counted_as_one(bench):
    first, second = (bench.run(FIX, deliver="patch")["workflow"]["run_id"] for _ in range(2))
    bench.client.apply(first, bench.project)
    with pytest.raises(Conflict, match=f"{first} has made the same edit to value.txt"):
        bench.client.apply(second, bench.project)


def test_nothing_is_applied_in_the_middle_of_a_git_operation(bench):
    bench.run(FIX, deliver="patch")
    git(bench.project, "bisect", "start")
    with pytest.raises(Refused, match="`git bisect` is in progress"):
        bench.client.apply(bench.run_id, bench.project)


def test_undo_takes_back_every_kind_of_change_and_keeps_later_edits(bench, monkeypatch):
    write(bench.project, {"list.txt": LINES, "run.sh": "true\n"})
    before = contents(bench.project)
    bench.run(f"{FIX}; sed -i s/1/one/ list.txt; chmod +x run.sh; mkdir a; mv notes.txt a/b")
    delivered = contents(bench.project)
    write(bench.project, {"list.txt": LINES.replace("1", "one") + "mine\n"})
    monkeypatch.chdir(bench.project)
    undone = ["a/b", "list.txt", "notes.txt", "run.sh", "value.txt"]
    assert bench.json("undo", bench.run_id) == {"run_id": bench.run_id, "changed_files": undone}
    assert contents(bench.project) == before | {"list.txt": (f"{LINES}mine\n".encode(), False)}
    assert "Nothing to undo" in bench.relay("undo", bench.run_id)

    write(bench.project, {"list.txt": LINES})
    bench.relay("apply", bench.run_id)
    assert contents(bench.project) == delivered


def test_undo_names_the_later_edits_that_are_in_the_way_and_who_made_them(bench):
    first = bench.run(f"{FIX}; echo a > added; echo more >> notes.txt")["workflow"]["run_id"]
    later = bench.run("echo newer > value.txt", check=["true"])["workflow"]["run_id"]
    before = contents(write(bench.project, {"added": "mine\n"}))
    in_the_way = rf"in the way: added \(changed outside Relay\), value.txt \(by {later}\)\."
    with pytest.raises(Conflict, match=in_the_way):
        bench.client.undo(first, bench.project)
    assert contents(bench.project) == before

    write(bench.project, {"added": "a\n"})
    bench.client.undo(later, bench.project)
    bench.client.undo(first, bench.project)
    assert git(bench.project, "status", "--porcelain") == ""


def test_undo_points_to_the_branch_that_a_change_went_to(bench):
    bench.run(FIX, deliver="branch", grant=["git_commit"])
    with pytest.raises(Refused, match="on the branch relay/"):
        bench.client.undo(bench.run_id, bench.project)


def test_both_say_how_to_sync_once_a_manifest_has_changed(bench, monkeypatch):
    commit(bench.project, {"go.mod": "module a\n"})
    bench.run(f"{FIX}; echo 'require b v1.0.0' >> go.mod", deliver="patch")
    monkeypatch.chdir(bench.project)
    for command in ("apply", "undo"):
        assert "Sync your dependencies: go mod download" in bench.relay(command, bench.run_id)
