"""`--deliver pr`: opening a pull request, and keeping its text true."""

import json
from contextlib import closing

import pytest

from relay.base.errors import Refused, RelayError
from relay.client import Client
from relay.contracts.spec import Options
from relay.triggers.github import delivery
from relay.triggers.machine import Started
from relay.workflows.state import Stage
from tests.support import github
from tests.support.things import commit, git

CLONE_URL = "http://localhost/acme/shop.git"
CHECK = ("--check", "grep -qx new value.txt")
PR = Options().with_pull_request().model_dump(include={"deliver", "grant"})


@pytest.fixture
def hub(bench, project, tmp_path, monkeypatch):
    """Git takes the project's `origin` to a folder. Its host has no API but the stand-in."""
    git(tmp_path, "clone", "-q", "--bare", project, origin := tmp_path / "origin.git")
    git(project, "remote", "add", "origin", CLONE_URL)
    git(project, "config", f"url.{origin}.insteadOf", CLONE_URL)
    bench.agent.steps = ["echo new > value.txt"]
    monkeypatch.chdir(project)
    with closing(github.GitHub(origin)) as server:
        monkeypatch.setenv("RELAY_GITHUB_API_URL", server.url)
        monkeypatch.setenv("GH_ENTERPRISE_TOKEN", github.TOKEN)
        bench.announce()
        yield server


def amend(bench, step, text):
    bench.agent.steps, bench.agent.assignments = [step], []
    bench.run_id = bench.client.amend(bench.run_id, text)
    return bench.work()["workflow"]


def test_a_task_ends_in_a_pull_request_whose_url_is_everywhere(bench, hub, project, tmp_path):
    bench.relay("notify", "add", "journal", "--file", file := tmp_path / "notices.jsonl")
    (project / "notes.txt").write_text("uncommitted\n")
    said = bench.relay("run", "Make it new.", *CHECK, "--deliver", "pr", "--detach")
    assert "without uncommitted changes" in said
    [bench.run_id] = bench.workflows()
    bench.work(*Stage)
    printed = bench.relay("watch", bench.run_id, "--follow")  # with no worker, it runs the job
    [pull] = hub.pulls.values()
    url, head = pull["html_url"], pull["head"]["sha"]
    assert printed.endswith(f"Pull request: {url}\n")
    assert git(hub.origin, "diff", "--name-only", "main", head) == "value.txt"
    assert pull["title"] == "Make it new."
    assert pull["body"].split("\n\n")[1].startswith("**Proven:**")
    assert f"a clean copy of {head}" in pull["body"]
    assert [(s["sha"], s["context"], s["state"]) for s in hub.statuses] == [
        (head, "relay/proof", "success")
    ]
    assert bench.work()["workflow"]["pull_request"] == url
    assert bench.client.wait(bench.run_id).pull_request == url
    assert json.loads(file.read_text())["pull_request"] == url
    assert url in bench.relay("inbox")
    bench.relay("verify", bench.run_id)


def test_an_amendment_updates_the_text_and_keeps_what_a_person_wrote(bench, hub):
    hub.lost_answers.add("POST pulls")
    bench.run("echo new > value.txt", **PR)
    assert "not open yet" in bench.relay("watch", bench.run_id, "--follow", ok=False)
    bench.hurry()
    [pull] = hub.pulls.values()
    hub.edit(
        1, title="Mine", body=f"Above.\r\n{pull['body']}\r\nBelow.".replace("\n\n", "\r\n\r\n")
    )
    assert amend(bench, "echo more > notes.txt", "Add a note.")["pull_request"] == pull["html_url"]
    assert (len(hub.pulls), pull["title"], pull["body"].count("recomputes")) == (1, "Mine", 1)
    assert (pull["body"][:7], pull["body"][-7:]) == ("Above.\n", "\nBelow.")
    assert "**Partly proven:** Relay's 2 commits" in pull["body"]
    assert hub.statuses[-1]["sha"] == pull["head"]["sha"]
    assert hub.statuses[-1]["description"].endswith("1 proven, 1 unproven.")

    bench.agent.steps, bench.run_id = (
        ["echo most > notes.txt"],
        bench.client.amend(bench.run_id, "Go."),
    )
    bench.work("attempt", "verify", "decide")
    hub.close_issue(1)
    bench.work("deliver")
    assert bench.work()["workflow"]["pull_request"] is None
    assert len(hub.pulls) == 1
    assert "No pull request has its commit" in bench.relay("watch", bench.run_id, "-f", ok=False)


def test_a_branch_that_is_deleted_before_it_is_proposed_gets_no_pull_request(bench, hub):
    bench.submit(**PR)
    branch = bench.work(*Stage)["workflow"]["branch"]
    git(hub.origin, "branch", "-D", branch)
    assert "has been deleted" in bench.relay("watch", bench.run_id, "--follow", ok=False)
    assert (hub.pulls, bench.attention(), bench.hurry()) == ({}, [], 0)


def test_what_would_keep_it_from_opening_is_refused_before_any_work(
    bench, hub, project, monkeypatch
):
    def refusal():
        with pytest.raises(RelayError) as refused:
            Client(bench.engine, None).delegate("Do.", project, Options(**PR))
        return str(refused.value)

    hub.mishaps["GET "] = 200, '{"id": 1, "full_name": "acme/store"}'
    assert "acme/shop is now acme/store" in refusal()
    hub.roles[github.OWNER] = "read"
    assert "owner cannot push to acme/shop" in refusal()
    hub.revoke()
    assert "revoked" in refusal()
    monkeypatch.delenv("GH_ENTERPRISE_TOKEN")
    assert "needs a token" in refusal()
    commit(project, {"private.txt": "unpushed\n"})
    assert "would publish a commit that main lacks" in refusal()
    git(project, "switch", "-qc", "local")
    assert "has no branch local" in refusal()
    monkeypatch.delenv("RELAY_GITHUB_API_URL")
    git(project, "remote", "set-url", "origin", "https://me:secret@localhost/acme/shop.git")
    assert "is on localhost" in refusal()
    git(project, "remote", "remove", "origin")
    assert "whose remote `origin` is on GitHub" in refusal()
    assert bench.workflows() == {}


def test_a_checkout_that_is_behind_its_upstream_is_left_as_it_is(bench, hub, project):
    git(project, "fetch", "-q")
    git(project, "switch", "-qc", "topic", "--track", "origin/main")
    ahead = git(hub.origin, "commit-tree", "main^{tree}", "-p", "main", "-m", "Later")
    git(hub.origin, "update-ref", "refs/heads/main", ahead)
    refs = git(project, "for-each-ref")
    bench.relay("run", "Do.", "--deliver", "pr", "--detach")
    [bench.run_id] = bench.workflows()
    assert (bench.view()["workflow"]["base_branch"], git(project, "for-each-ref")) == ("main", refs)


def test_an_amendment_that_starts_the_branch_anew_publishes_no_unpushed_commit(bench, hub, project):
    bench.run("echo new > value.txt", **PR)
    hub.merge(1)
    git(project, "pull", "-q", "origin", "main")
    commit(project, {"private.txt": "unpushed\n"})
    with pytest.raises(Refused, match="would publish a commit"):
        bench.client.amend(bench.run_id, "More.")


def test_each_run_of_a_schedule_uses_the_open_pull_request_or_opens_the_next(bench, hub):
    bench.relay("schedule", "add", "nightly", "--every", "1d", "Do.", *CHECK, "--deliver", "pr")

    def run_now():
        bench.relay("schedule", "run", "nightly")
        bench.run_id = [*bench.workflows()][-1]
        return bench.work()["workflow"]["pull_request"]

    assert run_now() == run_now() == hub.pulls[1]["html_url"]
    assert f"relay verify {bench.run_id}`" in hub.pulls[1]["body"]
    hub.close_issue(1)
    assert run_now() == hub.pulls[2]["html_url"]


def test_each_task_of_a_batch_has_its_own_target_and_an_agents_call_waits_for_a_person(bench, hub):
    found = bench.client.delegate_batch(["One.", "Two."], ".", Options(deliver="pr"))
    views = [bench.client.workflow(task.run_id)["workflow"] for task in found.tasks]
    assert {(view["state"], view["base_branch"]) for view in views} == {
        ("WAITING_FOR_APPROVAL", "main")
    }
    assert len({view["branch"] for view in views}) == 2
    assert [request.name for request in hub.requests] == ["GET "]


def test_a_fix_that_the_first_release_started_still_gets_its_pull_request(bench, hub, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", github.TOKEN)
    bench.relay("workspace", "add", "shop", "--git", hub.origin)
    bench.relay(
        *("source", "add-github", "hub", "--secret-env", "HOOK_SECRET", "--workspace", "shop"),
        *("--repo", "acme/shop", "--token-env", "HUB_TOKEN", "--api-url", hub.url),
        *("Fix CI.", *CHECK, "--grant", "git_commit", "--grant", "git_push"),
    )
    failed = hub.run_ci("main", "failure")
    for event, payload in hub.webhooks():
        body, headers = github.signed(event, payload)
        delivery.accept(bench.engine, "hub", headers["X-GitHub-Delivery"], event, body)
    while bench.announce() and bench.worker.work(["errand"]):
        pass
    bench.sql("UPDATE workflows SET terms = terms - 'pull_request'")
    bench.engine.apply(f"fix:hub:{failed['head_sha']}", Started(), "test", "again")
    bench.drain()
    [pull] = hub.pulls.values()
    assert (pull["title"], f"]({failed['html_url']})" in pull["body"]) == ("Fix CI on main", True)
    assert (bench.hurry(), hub.statuses) == (0, [])  # those go with --deliver pr
