import shutil
import subprocess

import pytest

from relay.workspace import git as relay_git
from relay.workspace.repository_state import (
    current_branch,
    identity,
    operation_in_progress,
    same_project,
)
from tests.support.things import commit, git, repository

STOPPING = {
    "merge": "git merge other",
    "rebase": "git rebase other",
    "rebase of patches": "git rebase --apply other",
    "cherry-pick": "git cherry-pick other~",
    "cherry-pick between commits": "git cherry-pick other~ other; git commit -am Picked",
    "revert": "git revert --no-commit HEAD",
    "am": "git format-patch -1 --stdout other~ | git am",
    "bisect": "git bisect start",
}


@pytest.mark.parametrize("case", STOPPING)
def test_an_operation_is_named_in_its_own_working_tree_only(project, tmp_path, case):
    git(project, "config", "user.name", "Test")
    git(project, "config", "user.email", "test@example.com")
    git(project, "worktree", "add", "-q", linked := tmp_path / "linked")
    git(project, "switch", "-qc", "other")
    commit(project, {"value.txt": "theirs\n"})
    commit(project, {"notes.txt": "more\n"})
    commit(linked, {"value.txt": "ours\n", "sub/file": ""})
    inside = relay_git.repository(linked / "sub")
    assert operation_in_progress(inside) is None
    subprocess.run(STOPPING[case], shell=True, cwd=linked, capture_output=True)
    assert operation_in_progress(relay_git.repository(linked)) == case.split()[0]
    assert operation_in_progress(relay_git.repository(project)) is None


def test_the_current_branch_is_known_before_its_first_commit(project):
    found = relay_git.repository(project)
    git(project, "switch", "-q", "--detach")
    assert current_branch(found) is None
    git(project, "switch", "-q", "--orphan", "new")
    assert (current_branch(found), identity(found)) == ("new", ())


def test_clones_are_the_same_project_and_another_repository_at_the_path_is_not(project, tmp_path):
    def clone(name, *options):
        git(tmp_path, "clone", "-q", *options, f"file://{project}", name)
        return relay_git.repository(tmp_path / name)

    behind = clone("behind")
    git(behind.cwd, "remote", "remove", "origin")
    early = clone("early", "--depth=1")
    for number in range(6):
        commit(project, {"value.txt": f"{number}\n"})
    marks = identity(here := relay_git.repository(project))
    commit(project, {"value.txt": "later\n"})
    late = clone("late", "--depth=1")
    assert all(same_project(found, marks) for found in (here, behind, early, late))
    assert same_project(here, identity(late))
    assert same_project(late, identity(early))
    shutil.rmtree(project)
    repository(project, {"other.txt": ""})
    assert not same_project(here, marks)


def test_shallow_clones_are_matched_by_any_spelling_of_their_address(project, tmp_path):
    other = repository(tmp_path / "other", {"other.txt": ""})
    git(project, "remote", "add", "origin", "https://me:secret@git.example:8443/Acme/shop.git/")
    git(other, "remote", "add", "up", "git@git.example:acme/tools")
    marks = identity(relay_git.repository(project))
    assert "secret" not in str(marks)
    assert not same_project(relay_git.repository(other), marks)
    git(other, "remote", "set-url", "up", "git@git.example:acme/shop")
    assert same_project(relay_git.repository(other), marks)
