"""`agent-workflow` in a real repository, with a person as the executor."""

import json
import os

import pytest

from relay.contracts.legacy_task import ACTIVE_TASK, COMPANION
from relay.legacy.installation import GUIDE, MANIFEST, NODE_FILES
from relay.legacy.main import run
from tests.support.things import commit, contents, git, write

RESULT = "docs/agent-results/T-result.json"
CREATE = ("task", "create", "--id", "T", "--mode", "implement", "--objective", "Ändern.")
SCOPE = ("--allow", "app/**", "--forbid", "app/keep/**", "--validate", "true", "--accept", "Done.")


@pytest.fixture
def tool(project, monkeypatch, capsys):
    monkeypatch.chdir(project)

    def call(*words, code=0):
        found = run(list(words))
        out, err = capsys.readouterr()
        assert found == code, out + err
        return err if code else out

    return call


@pytest.fixture
def source(tool, project):
    tool("install")
    tool(*CREATE, *SCOPE)
    return commit(project, {"app/keep/a.txt": "a\n", "lib/old.txt": "old\n"})


def answer(tool, source, *changed, status="PASS", path=RESULT):
    document = {
        "task_id": "T",
        "source_commit": source,
        "status": status,
        "timeline": dict.fromkeys(("started_at", "completed_at"), "2020-01-01T00:00:00Z"),
        "changed_files": [*changed, path],
        "tests": [{"name": "true", "status": "PASS"}],
        "blockers": ["No key."] if status == "BLOCKED" else [],
        "result_path": path,
    }
    with open(path, "w", encoding="utf-8-sig", newline="\r\n") as file:
        json.dump(document, file, indent=2)
    assert "STAMPED RESULT VALIDATION: 20" in tool("validate", "result", path, "--stamp")
    return ("validate", "handoff", "--task", ACTIVE_TASK, "--result", path)


def test_an_install_has_no_javascript_and_goes_without_a_trace(tool, project):
    before = contents(project)
    assert tool("status") == "Workflow state: UNINSTALLED\n"
    assert "Managed files: 11\nNo ACTIVE task was created." in tool("install")
    assert [name for name in contents(project) if name.endswith("js")] == []
    assert "--stamp" in (project / GUIDE).read_text()
    assert tool("doctor") == "Installation: VALID\nActive task: NONE\nWorktree: DIRTY\n"
    tool("validate", "task", "docs/agent-tasks/TEMPLATE_TASK.json")
    assert tool("install", code=1).startswith("agent-workflow: ")
    tool("uninstall")
    assert (contents(project), sorted(os.listdir())) == (before, [".git", *sorted(before)])


@pytest.mark.parametrize(("version", "node_files"), [("1.8.0", 1), ("1.9.0", 2), (None, 0)])
def test_any_install_works_and_its_removal_keeps_an_edited_file(tool, project, version, node_files):
    tool("install")
    if version:
        manifest = json.loads((project / MANIFEST).read_text()) | {"workflow_version": version}
        del manifest["file_sha256"]
        manifest["generated_files"][-1:-1] = NODE_FILES[:node_files]
        write(project, dict.fromkeys(NODE_FILES[:node_files], "// node\n"))
        write(project, {MANIFEST: json.dumps(manifest)})
    commit(project, {})
    commit(project, {GUIDE: "Our own rules.\n"})
    assert json.loads(tool("doctor", "--json"))["ok"]
    tool(*CREATE, *SCOPE)
    assert "exists" in tool("uninstall", code=1)
    os.remove(ACTIVE_TASK)
    assert f"Kept {GUIDE}" in tool("uninstall")
    assert sorted(contents(project)) == [GUIDE, "notes.txt", "value.txt"]


def test_names_with_brackets_are_ordinary_changes(tool, project, source):
    names = ("app/[id].tsx", "app/(group)/page é.tsx")
    write(project, dict.fromkeys(names, "new"))
    assert tool(*answer(tool, source, *names)) == f"VALID HANDOFF: {ACTIVE_TASK} -> {RESULT}\n"
    assert "changed_files lacks 'app/[id].tsx'" in tool(*answer(tool, source, names[1]), code=1)


def test_a_forbidden_change_fails(tool, project, source):
    write(project, {"app/keep/a.txt": "changed"})
    assert "is in forbidden_changes" in tool(*answer(tool, source, "app/keep/a.txt"), code=1)


def test_a_rename_is_judged_by_both_names(tool, project, source):
    git(project, "mv", "lib/old.txt", "app/new.txt")
    assert "'lib/old.txt' is changed, but" in tool(*answer(tool, source, "app/new.txt"), code=1)


@pytest.mark.parametrize("commits", [False, True])
def test_an_executor_cannot_widen_its_own_scope(tool, project, source, commits):
    widened = (project / ACTIVE_TASK).read_text().replace('"app/**"', '"**"')
    (commit if commits else write)(project, {ACTIVE_TASK: widened, "lib/old.txt": "changed"})
    assert "in the committed task" in tool(
        *answer(tool, source, "lib/old.txt", ACTIVE_TASK), code=1
    )


@pytest.mark.parametrize("notes", [[], ["My notes."]])
def test_a_resume_keeps_notes_in_the_companion(tool, project, notes):
    tool("install")
    tool(*CREATE, *SCOPE, "--companion")
    answer(tool, commit(project, {}), status="BLOCKED")
    commit(project, {})
    write(project, dict.fromkeys([COMPANION] if notes else [], "My notes."))
    tool("task", "resume")
    assert "attempt-2" in (project / COMPANION).read_text()
    assert [file.read_text() for file in project.rglob("*.kept")] == notes


def test_a_blocked_result_that_was_committed_can_be_resumed(tool, project, source):
    write(project, {"app/half.txt": "half"})
    handoff = answer(tool, source, "app/half.txt", status="BLOCKED")
    recorded = commit(project, {})
    tool(*handoff)
    assert json.loads(tool("status", "--json")) == {
        "state": "BLOCKED",
        "task_id": "T",
        "result_path": RESULT,
        "observed_result_commit": recorded,
    }
    commit(project, {"lib/key.txt": "what unblocks it"})
    following = "docs/agent-results/T-attempt-2-result.json"
    assert tool("task", "resume").splitlines() == [
        "Resumed T as attempt 2",
        f"Preserved {RESULT}",
        f"Next result: {following}",
    ]
    tool(*answer(tool, commit(project, {}), path=following))
    assert "Only a BLOCKED result" in tool("task", "resume", code=1)


@pytest.mark.parametrize(
    "words",
    [
        ("task", "create", "--mode=IMPLEMENT"),
        (*CREATE, *SCOPE[4:]),
        (*CREATE, *SCOPE, "--allow", "../up"),
        (*CREATE, *SCOPE, "--mode", "TEST_ONLY"),
        (*CREATE, *SCOPE, "--id", "a b"),
        ("validate", "task", "missing.json"),
        ("task", "resume"),
        ("frobnicate",),
    ],
    ids=lambda words: words[-1],
)
def test_wrong_usage_exits_with_1_and_writes_nothing(tool, project, words):
    tool("install")
    before = contents(project)
    assert tool(*words, code=1).startswith("agent-workflow: ")
    assert contents(project) == before
