"""Whole workflows whose agents and checks rely on Git, on times or on empty folders."""

import json
import os
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest

from relay.base.settings import Settings
from relay.worker.features import create_engine
from relay.worker.worker import Worker
from relay.workspace.git import MANY_FILES
from tests.support.copies import sh
from tests.support.prices import state
from tests.support.repositories import with_submodule, with_vault
from tests.support.things import commit, git, node, write

WORK = """set -e; [ "$(git status --porcelain .)" = " M $(git rev-parse --show-prefix)notes.txt" ]
git stash -q; git stash pop -q; git blame value.txt; echo new > value.txt; git commit -qam Work"""
CHECK = """set -ex; grep -qx new value.txt; git diff --exit-code HEAD
[ "$(git diff --relative --name-only relay/base)" = value.txt ]; git describe | grep ^v1-3-"""
BRANCH = {"deliver": "branch", "grant": ["git_commit"]}
SCM = '[project]\nname = "a"\ndynamic = ["version"]\n[tool.setuptools_scm]\n'
ONCE = {"attempts": 1}


@pytest.fixture
def elsewhere(bench, tmp_path):
    """Runs a workflow's attempt and checks on a machine that has only the database."""
    variables = bench.settings.variables() | {"RELAY_HOME": str(tmp_path / "elsewhere")}
    with (
        closing(create_engine(Settings.load(variables))) as engine,
        closing(Worker(engine, "remote", (), bench.executors)) as worker,
    ):

        def work():
            worker.offers = set(bench.announce().offers)
            while worker.work(["attempt", "verify"]):
                pass

        yield work


@pytest.mark.parametrize("folder", ["", "services/api"])
@pytest.mark.parametrize("place", ["sandbox", "no sandbox", "another runner"])
def test_agents_setup_and_checks_use_git(bench, elsewhere, tmp_path, place, folder):
    top, bench.project = bench.project, bench.project / folder
    git(top, "tag", "-am", "Release", "v1")
    setup = 'setup = ["git describe > _version.py"]'
    files = {"value.txt": "old\n", "notes.txt": "notes\n", "relay.toml": setup}
    head = commit(write(bench.project, files), {".gitignore": "_version.py\n"})
    write(bench.project, {"notes.txt": "uncommitted\n"})
    bench.agent.steps, check = [WORK], f"{CHECK}; grep ^v1-1- _version.py"
    bench.submit(check=[check], sandbox=place != "no sandbox", budget=ONCE)
    if place == "another runner":
        elsewhere()
        assert len(list(tmp_path.glob("elsewhere/cache/copies/*/*"))) > 1
    assert state(bench.work()) == "COMPLETED", bench.state().last
    assert git(top, "rev-parse", "HEAD") == head
    assert git(bench.project, "diff", "--relative", "--name-only") == "notes.txt\nvalue.txt"


@pytest.mark.parametrize(
    "lost", ["objects", "repository", "repository and cache", "all, elsewhere"]
)
def test_a_first_task_needs_nothing_of_the_users_repository(bench, elsewhere, lost):
    root, many = bench.project, {f"many/{n}": f"{n}\n" for n in range(2 * MANY_FILES)}
    head, check = (
        commit(root, many),
        f"git fsck && cat many/* | sort -n | diff - <(seq 0 {len(many) - 1})",
    )
    git(root, "gc", "-q")
    bench.agent.steps = ["echo new > value.txt"]
    bench.submit(check=[check, f"git diff --stat {head}"], budget=ONCE, deliver="patch")
    if lost == "objects":
        sh(root, "git reset -q --hard HEAD~; git reflog expire --expire=now --all")
        sh(root, f"git gc -q --prune=now; ! git cat-file -e {head}")
    else:
        shutil.rmtree(root)
    if lost in ("repository and cache", "all, elsewhere"):
        shutil.rmtree(bench.settings.home.cache)
    elsewhere() if lost == "all, elsewhere" else bench.work("attempt", "verify")
    attempt = bench.state().attempts[-1]
    assert attempt.work.changed == ("value.txt",)
    assert [each.exit_code for each in attempt.verification.checks] == [0, 0]


def test_setuptools_scm_and_pre_commit_work_for_agents_and_checks(bench, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    hook = {"id": "todo", "name": "Done", "language": "pygrep", "entry": "TODO", "files": "txt$"}
    hooks = json.dumps({"repos": [{"repo": "local", "hooks": [hook]}]})
    commit(bench.project, {".pre-commit-config.yaml": hooks, "pyproject.toml": SCM})
    git(bench.project, "tag", "v1.2.0")
    checks = [
        "pre-commit run --from-ref relay/base --to-ref HEAD",
        "python -m setuptools_scm | grep '^1.2.1.dev1+g'",
    ]
    careless = "echo TODO > value.txt"
    careful = "python -m setuptools_scm > value.txt && git add -A && pre-commit run > /tmp/o"
    careful += " && cp /tmp/o notes.txt"
    view = bench.run(careless, careful, check=checks, budget={"attempts": 2})
    assert [attempt["verified"] for attempt in view["attempts"]] == ["FAIL", "PASS"]
    assert (bench.project / "value.txt").read_text().startswith("1.2.1.dev0+g")
    assert "Passed" in (bench.project / "notes.txt").read_text()


def test_a_branch_starts_from_the_commit_with_its_history(bench):
    with_vault(bench.project)
    with_submodule(bench.project)
    head = git(write(bench.project, {"notes.txt": "uncommitted\n"}), "rev-parse", "HEAD")
    check = f'touch vault/*; git diff --exit-code && [ "$(git rev-parse relay/base)" = {head} ]'
    view = bench.run("git diff --exit-code && echo new > value.txt", check=[check], **BRANCH)
    assert (state(view), view["result"]["changed_files"]) == ("COMPLETED", ["value.txt"])


def test_a_new_commit_sends_only_itself_through_postgres(bench):
    commit(bench.project, {"data": os.urandom(200_000), "relay.toml": "history = 2"})
    bench.submit()
    ((before,),) = bench.sql("SELECT sum(length(data)) FROM packs")
    commit(bench.project, {"notes.txt": "more\n"})
    bench.submit(check=['[ "$(git rev-list --count HEAD)" = 2 ]'])
    ((after,),) = bench.sql("SELECT sum(length(data)) FROM packs")
    assert after - before < 5000
    assert state(bench.work()) == "COMPLETED"


@pytest.mark.parametrize(
    ("work", "check"),
    [
        ("echo 'def' > a.py", "git ls-files '*.py' | xargs -r -n1 python3 -m py_compile"),
        ("echo 'def' > new.py", "git ls-files '*.py' | xargs -r -n1 python3 -m py_compile"),
        ("echo TODO > a.py; git rm -q --cached a.py", "! git grep TODO"),
        ("echo 'a = 2 ' > a.py", "git diff --check relay/base"),
        ("echo 'a = 2' > a.py", "cp a.py made.txt && git diff --exit-code"),
    ],
    ids=["ls-files", "a new file", "git grep", "diff --check", "stale generated code"],
)
def test_field_case_29_a_check_that_asks_git_sees_the_change(bench, work, check):
    commit(bench.project, {"a.py": "a = 1\n", "made.txt": "a = 1\n"})
    bench.run(work, check=[check], budget=ONCE)
    verification = bench.state().last.verification
    assert verification.failures
    assert state(bench.run("echo 'a = 3' | tee a.py made.txt", check=[check])) == "COMPLETED"


@pytest.mark.parametrize("broken_by", ["the work", "the user"])
def test_field_case_37_make_rebuilds_what_it_would_in_the_working_tree(bench, broken_by):
    makefile = "test: table.sh\n\tsh table.sh\ntable.sh: rates.in\n\tcp rates.in table.sh\n"
    commit(bench.project, {"Makefile": makefile, "rates.in": "true\n", "table.sh": "true\n"})
    if broken_by == "the user":
        write(bench.project, {"rates.in": "false\n"})
    os.utime(bench.project / "rates.in", (10**9, 10**9 + (broken_by == "the user") * 2))
    os.utime(bench.project / "table.sh", (10**9, 10**9 + 1))
    write(bench.project, {"relay.toml": "retries = 1"})
    work = "echo false > rates.in" if broken_by == "the work" else "echo new > value.txt"
    bench.run(work, check=["make test"], budget=ONCE)
    assert bench.state().last.verification.failures


def test_field_case_39_a_check_writes_into_an_empty_folder(bench):
    (bench.project / "out").mkdir()
    view = bench.run("echo new > value.txt", check=["grep new value.txt > out/found"])
    assert (state(view), os.listdir(bench.project / "out")) == ("COMPLETED", [])


def test_field_case_28_a_move_to_an_ignored_name_is_delivered(bench):
    commit(bench.project, {".gitignore": "*.local\n", "app.conf": "setting\n"})
    task = {"command": "mv app.conf app.local", "check": ["grep setting app.local"]}
    made = bench.run(**task, **BRANCH)["receipt"]["commit"]
    assert git(bench.project, "show", f"{made}:app.local") == "setting"
    assert bench.run(**task)["result"]["changed_files"] == ["app.conf", "app.local"]
    assert (bench.project / "app.local").read_text() == "setting\n"


def test_invariant_17_a_node_of_a_graph_finds_no_hidden_test_in_history(bench, tmp_path):
    commit(bench.project, {"hidden.sh": "true secret\n"})
    finds_none = "git rev-parse HEAD && ! git cat-file --batch-all-objects --batch | grep -a secret"
    only = node("a", f"{finds_none} && echo new > value.txt", check=finds_none)
    graph = {"nodes": [only]}
    file = write(tmp_path, {"graph.json": json.dumps(graph)}) / "graph.json"
    bench.submit(file, hidden=["hidden.sh"], budget=ONCE)
    assert [each["state"] for each in bench.work()["nodes"]] == ["COMPLETED"]
