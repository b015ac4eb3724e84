"""`relay run --batch`, and its like in Python."""

import json
import re

import pytest

from relay.base.errors import InvalidInput
from relay.client import Client
from relay.contracts.spec import Options
from relay.environment import origins
from tests.support.fake_executor import FakeExecutor
from tests.support.tasks import Tasks
from tests.support.things import commit, contract, git

FLAGS = ("--command", "echo new > value.txt", "--check", "true")
LIST = "# Tonight\n- [ ] One.\n- [x] Two.\n- [ ] Three.\n  With care.\n"


@pytest.fixture
def file(bench, project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    bench.announce()
    (tmp_path / "tasks.md").write_text(LIST)
    return tmp_path / "tasks.md"


def run(bench, file, *flags):
    """Each task's id, and its earlier state if it was not queued now."""
    tasks = bench.json("run", "--batch", file, *FLAGS, *flags)["tasks"]
    return {task["run_id"]: task["earlier_state"] for task in tasks}


def test_each_task_gets_the_flags_and_one_snapshot_serves_all(bench, file, monkeypatch):
    snapshots, real = [], origins.of_folder
    monkeypatch.setattr(origins, "of_folder", lambda *a, **k: snapshots.append(a) or real(*a, **k))
    said = bench.relay("run", "--batch", file, *FLAGS, "--max-attempts", 7)
    specs = [bench.engine.load(run_id).spec for run_id in bench.workflows()]
    assert [(spec.objective, spec.max_attempts) for spec in specs] == [
        ("One.", 7),
        ("Three.\nWith care.", 7),
    ]
    assert len(snapshots) == 1
    assert re.findall(r"W-\w+", said) == list(bench.workflows())
    for words in ("Skipped as checked: line 3", "Queued 2 tasks.", "relay inbox"):
        assert words in said


def test_running_it_again_queues_only_what_is_new_unless_asked(bench, file):
    one, three = run(bench, file)
    bench.client.cancel(three)
    bench.drain()
    file.write_bytes(f"{LIST}- [ ] Four.\n".replace("\n", "\r\n").encode("utf-16"))
    second = run(bench, file, "--max-attempts", 5)
    assert list(second.items())[:2] == [(one, "COMPLETED"), (three, "CANCELLED")]
    assert len(bench.workflows()) == 3
    assert "add --again failed" in bench.relay("run", "--batch", file, *FLAGS)
    queued = "WAITING_FOR_EXECUTOR"
    assert [*run(bench, file, "--again", "failed").values()] == ["COMPLETED", None, queued]
    assert [*run(bench, file, "--again", "ended").values()] == [None, queued, queued]
    assert [*run(bench, file, "--again", "ended").values()] == [queued] * 3
    assert len(bench.workflows()) == 5


def test_after_ctrl_c_the_same_command_queues_the_rest(bench, file, monkeypatch):
    real = Client.submit

    def interrupted(client, draft, key):
        if bench.workflows():
            raise KeyboardInterrupt
        return real(client, draft, key)

    with monkeypatch.context() as patch:
        patch.setattr(Client, "submit", interrupted)
        assert "Stopped after 1 of 2" in bench.relay("run", "--batch", file, *FLAGS, ok=False)
    assert list(run(bench, file).values()) == ["WAITING_FOR_EXECUTOR", None]
    assert len(bench.workflows()) == 2


def test_one_bad_line_queues_nothing_and_neither_does_a_dry_run(bench, file):
    assert "Would queue 2 tasks." in bench.relay("run", "--batch", file, *FLAGS, "--dry-run")
    file.write_text("One.\nmissing.json\nTwo\0.\n")
    said = bench.relay("run", "--batch", file, *FLAGS, ok=False)
    assert re.findall(r"line \d", said) == ["line 2", "line 3"]
    assert "missing.json: cannot be read" in said
    assert "either a TASK or --batch" in bench.relay("run", "--batch", file, "One.", ok=False)
    assert bench.workflows() == {}


def test_in_python_objectives_and_contracts_each_get_a_branch_of_their_own(bench, project, file):
    commit(project, {"task.json": json.dumps(contract(id="named"))})
    options = Options(command=FLAGS[1], check=("true",), deliver="branch", grant=("git_commit",))
    result = bench.client.delegate_batch(["One.", "task.json", "One."], project, options)
    assert [(each.line, each.reason) for each in result.skipped] == [(3, "repeated")]
    bench.drain()
    assert list(bench.workflows().values()) == ["COMPLETED"] * 2
    branches = git(project, "branch", "--list", "relay/*").split()
    assert set(branches) == {"relay/named", result.tasks[0].run_id.replace("W-", "relay/")}
    with pytest.raises(InvalidInput, match="line 2"):
        bench.client.delegate_batch(["Two.", " "], project, options)


def test_tasks_of_one_snapshot_all_land_in_one_working_tree(bench, project, file):
    agents, names = Tasks(bench).agents, [f"part{number}" for number in range(6)]
    agents.update({name: FakeExecutor([f"echo {name} > {name}.txt"]) for name in names})
    file.write_text("".join(f"Do {name} now.\n" for name in names))
    bench.relay("run", "--batch", file, "--check", "true")
    bench.drain()
    assert list(bench.workflows().values()) == ["COMPLETED"] * len(names)
    assert sorted(path.stem for path in project.glob("part*")) == names
