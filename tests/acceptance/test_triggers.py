"""Work that starts by itself: real beat, gunicorn, Celery workers and agents."""

import json
from contextlib import closing, contextmanager

import pytest

from tests.support import github
from tests.support.github import ci_failure, post, pull_event, signed
from tests.support.machine import with_model
from tests.support.model_server import ModelServer, claims, finding, reviews, runs
from tests.support.things import commit, eventually, git


@contextmanager
def running(machine, *command):
    with machine.start(*command) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def hub(machine, project, tmp_path):
    """The machine knows the repository only by its URL."""
    (config := tmp_path / "shop.toml").write_text('checks = ["grep -qx new value.txt"]\n')
    machine.relay("workspace", "add", "shop", "--git", project.as_uri(), "--config", config)

    def add(model, *flags):
        source = ("hub", "--secret-env", "HOOK_SECRET", "--token-env", "HUB_TOKEN")
        rule = ("--workspace", "shop", "--repo", "acme/shop", "--api-url", server.url, *flags)
        machine.relay(
            "source", "add-github", *source, *rule, env=github.VARIABLES | with_model(model)
        )

    with (
        closing(github.GitHub(project)) as server,
        running(machine, "ingress", "github", "--port", "0", "--json") as ingress,
    ):
        server.add, server.port = add, json.loads(ingress.stdout.readline())["address"]["port"]
        yield server
    machine.relay("source", "remove", "hub")


def test_from_a_signed_ci_failure_to_a_pull_request_with_the_verified_fix(hub, project):
    failed = git(project, "rev-parse", "HEAD")
    with ModelServer([claims(), runs("echo new > value.txt"), claims()]) as model:
        hub.add(model, "Make CI pass.", "--grant", "git_commit", "--grant", "git_push")
        assert post(hub.port, *signed(*ci_failure(failed)))[0] == 202
        [opened] = eventually(lambda: list(hub.pulls.values()))
    assert "value.txt says old" in json.dumps(model.requests[0]["body"])
    assert git(project, "show", f"{opened['head']['sha']}:value.txt") == "new"
    assert git(project, "rev-parse", f"{opened['head']['sha']}^") == failed
    assert "**PASS** grep -qx new value.txt" in opened["body"]


def test_from_a_pull_request_to_the_posted_review(hub, project):
    git(project, "checkout", "-qb", "feature")
    commit(project, {"pay.py": "def add(a, b):\n    return a - b\n"})
    with ModelServer([reviews(finding())]) as model:
        hub.add(model, "--review-pulls", "codex")
        assert post(hub.port, *signed(*pull_event(hub.open_pull("feature")), form=True))[0] == 202
        [posted] = eventually(lambda: hub.reviews)
    assert [(comment["path"], comment["line"]) for comment in posted["comments"]] == [("pay.py", 2)]


def test_field_case_21_two_beats_run_a_slot_once(machine, project):
    def started():
        listed = machine.json("status", "--limit", "1000")["workflows"]
        return [w["run_id"] for w in listed if w["task_id"] == "twice"]

    with running(machine, "service", "start", "--role", "beat", "--poll", "20"):
        task = ("Tick.", "--command", "true", "--check", "true", "--overlap")
        machine.relay("schedule", "add", "twice", *task, "--every", "2", cwd=project)
        eventually(lambda: len(started()) >= 3)
        machine.relay("schedule", "remove", "twice")
    events = machine.json("runtime", "events", "--workflow", "schedule:twice")["events"]
    slots = {event["payload"]["notes"]["slot"] for event in events if "notes" in event["payload"]}
    assert len(slots) - len(started()) in (0, 1)  # the last slot is the one that was to come
