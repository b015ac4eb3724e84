"""A review's diff is the change that Git would commit, whatever the user's settings."""

import json
import sys

import pytest

from relay.base.settings import Settings
from relay.ops.stack.control import worker_variables
from relay.reviews import diffs, selection
from relay.reviews.intake import Ask, pack
from relay.workspace.branch import copy_objects
from relay.workspace.git import repository
from tests.support.repositories import configure, with_submodule
from tests.support.things import commit, git, write

SETTINGS = {
    **dict.fromkeys(("diff.suppressBlankEmpty", "diff.noprefix", "diff.mnemonicPrefix"), "true"),
    **dict.fromkeys(("diff.indentHeuristic", "diff.autoRefreshIndex", "diff.renames"), "false"),
    **dict.fromkeys(("diff.ignoreSubmodules", "submodule.lib.ignore"), "all"),
    **dict.fromkeys(("diff.external", "diff.mine.command", "diff.mine.textconv"), "false"),
    "color.ui": "always",
    "core.abbrev": "20",
    "core.bigFileThreshold": "1",
    "core.quotePath": "true",
    "diff.algorithm": "patience",
    "diff.context": "1",
    "diff.interHunkContext": "50",
    "diff.mine.binary": "true",
    "diff.mine.xfuncname": "^.*[0-9]$",
    "diff.orderFile": "missing",
    "diff.relative": "true",
    "diff.renameLimit": "1",
    "diff.submodule": "log",
}
PACK = """
import json, pathlib
from relay.reviews.intake import Ask, pack
sent = pack(Ask(text="Is it right?", staged=True)).bundle.attachments
pathlib.Path("{}").write_text(json.dumps({{each.name: each.data.decode() for each in sent}}))
"""


def packed(root, **more):
    return pack(Ask(text="Is it right?", workspace_root=root, **more))


def diff_of(parcel):
    return parcel.bundle.attachments[0].data.decode()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), {"staged.txt"}),
        (("-a",), {"staged.txt", "value.txt", "notes.txt"}),
        (("value.txt",), {"value.txt"}),
        (("--include", "value.txt"), {"staged.txt", "value.txt"}),
    ],
)
@pytest.mark.parametrize("linked", [False, True])
def test_field_case_32_a_hook_reviews_the_index_that_git_hands_it(
    project, tmp_path, arguments, expected, linked
):
    if linked:
        git(project, "worktree", "add", "-q", tmp_path / "linked")
    root, hook = tmp_path / "linked" if linked else project, project / ".git/hooks/pre-commit"
    hook.write_text(f"#!{sys.executable}{PACK.format(tmp_path / 'sent.json')}")
    hook.chmod(0o755)
    git(write(root, {"staged.txt": "staged\n"}), "add", "-A")
    git(write(root, {"value.txt": "new\n", "notes.txt": "more\n"}), "commit", "-m.", *arguments)
    sent = json.loads((tmp_path / "sent.json").read_text())
    del sent[diffs.DIFF_NAME]
    assert sent == {name: git(root, "show", f"HEAD:{name}") + "\n" for name in expected}


def test_a_hooks_variables_reach_no_other_repository_and_no_stack(project, monkeypatch):
    with_submodule(project)
    git(write(project, {"value.txt": "new\n"}), "add", "-A")
    monkeypatch.chdir(project / "lib")
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/modules/lib/index"))
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Of that commit")
    assert diff_of(packed(project, staged=True)).count("diff --git") == 1
    assert "GIT_AUTHOR_NAME" not in worker_variables(Settings.load({}))


@pytest.mark.parametrize("staged", [False, True])
def test_field_case_33_the_same_bytes_under_any_settings(project, monkeypatch, staged):
    with_submodule(project)
    code = "".join(f"def f{number}():\n\n    return {number}\n\n" for number in range(20))
    moves = {f"move{number}": f"{number}\n" * 50 for number in range(3)}
    commit(project, {"été.py": code, **moves})
    commit(project / "lib", {"code.txt": "bumped\n"})
    for name, text in moves.items():
        git(project, "mv", name, f"{name}d")
        write(project, {f"{name}d": f"{text}end\n"})
    edited = code.replace("return 3", "return 0").replace("return 12", "pass")
    git(write(project, {"été.py": edited}), "add", "-A")
    clean = packed(project, diff="HEAD", staged=staged)
    configure(project, SETTINGS)
    write(project, {".git/info/attributes": "* diff=mine\n", "notes.txt": "notes\n"})
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u9")
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    again = packed(project, diff="HEAD", staged=staged)
    assert (diff_of(again), again.bundle.omissions) == (diff_of(clean), ())
    assert again.manifest.sha256 == clean.manifest.sha256


def test_a_submodules_bump_is_shown_in_a_working_tree_and_between_commits(project, store):
    with_submodule(project)
    old, new = git(project / "lib", "rev-parse", "HEAD"), commit(project / "lib", {"more": ""})
    bump = f"-Subproject commit {old}\n+Subproject commit {new}\n"
    assert diff_of(packed(project, diff="HEAD")).endswith(bump)
    commit(project, {})
    trees = git(project, "rev-parse", "HEAD~^{tree}", "HEAD^{tree}").split()
    for tree in trees:
        copy_objects(repository(project), store.git, tree)
    sent = selection.of_trees(store, *trees, root=project, base=trees[0])
    assert (sent.attachments[0].data.decode()[-len(bump) :], sent.omissions) == (bump, ())


def test_invariant_12_no_file_rides_along_with_a_submodule_whose_place_it_takes(project):
    with_submodule(project)
    git(project, "rm", "-q", "lib")
    git(write(project, {"lib/.env": "HIDDEN"}), "add", "-A")
    sent = diff_of(packed(project, staged=True))
    assert ("-Subproject commit" in sent, "HIDDEN" in sent) == (True, False)
