"""Relay follows the pull request that it opened: amendments, their comments, and each ending."""

from contextlib import closing
from datetime import timedelta

import pytest

from relay.base.errors import Fenced
from relay.contracts.result import Claim, Verdict
from relay.executors.base import Report
from relay.ops.retention import records
from relay.ops.retention.report import PruneReport
from relay.triggers.github import api, delivery, posting
from relay.workflows import events
from relay.workflows.intake import amendment
from relay_web.watch import app
from tests.support import github
from tests.support.github import COLLEAGUE, STRANGER, signed
from tests.support.model_server import reviews
from tests.support.things import commit, git

TASK = ("Make the value new.", "--check", "grep -qx new value.txt", "--deliver", "pr")
URL = "https://github.invalid/acme/shop.git"


class Followed:
    """A task's pull request, and a colleague's clone."""

    def __init__(self, bench, hub, clone):
        self.bench, self.hub, self.clone = bench, hub, clone

    def open(self, *flags):
        self.bench.announce()
        self.bench.agent.steps = ["echo new > value.txt"]
        self.announced = self.bench.relay("run", *TASK, *flags, "--detach")
        return self.opened()

    def opened(self):
        self.bench.run_id = self.task = next(iter(self.bench.workflows()))
        self.bench.work()
        [(self.number, pull)] = self.hub.pulls.items()
        self.branch = pull["head"]["ref"]
        return self

    def next_agent(self, step):
        self.bench.agent.steps, self.bench.agent.assignments = [step], []

    def ask(self, text="/relay Add a note.", step="echo more >> notes.txt"):
        """Comment, and let the amendment start but not run."""
        self.next_agent(step)
        self.hub.comment(self.number, text)
        self.look()
        return [*self.bench.workflows()][-1]

    def look(self):
        self.bench.hurry()
        self.bench.work("errand")

    def push(self, files, onto=None):
        git(self.clone, "fetch", "-q")
        git(self.clone, "checkout", "-q", "--detach", onto or f"origin/{self.branch}")
        made = commit(self.clone, files)
        git(self.clone, "push", "-qf", "origin", f"HEAD:refs/heads/{self.branch}")
        return made

    def show(self, name):
        return git(self.hub.origin, "rev-parse", f"{self.branch}{name}")

    def file(self, name):
        return git(self.hub.origin, "show", f"{self.branch}:{name}")

    @property
    def said(self):
        own = (c for c in self.hub.comments_on(self.number) if c["user"]["login"] == self.hub.login)
        return [comment["body"] for comment in own]

    @property
    def listed(self):
        [found] = self.bench.json("pr", "list", "--all")["pull_requests"]
        return found

    @property
    def in_inbox(self):
        listed = "SELECT run_id FROM workflows WHERE inbox = 'ready' AND cleared IS NULL"
        return [run_id for (run_id,) in self.bench.sql(listed)]


@pytest.fixture
def pull(bench, project, tmp_path, monkeypatch):
    origin, clone = tmp_path / "origin.git", tmp_path / "clone"
    git(tmp_path, "clone", "-q", "--bare", project, origin)
    git(tmp_path, "clone", "-q", origin, clone)
    git(project, "remote", "add", "origin", URL)
    git(project, "config", f"url.{origin}.insteadOf", URL)
    monkeypatch.chdir(project)
    monkeypatch.setattr(posting, "SETTLE_SECONDS", 0)
    with closing(github.GitHub(origin)) as hub:
        variables = {"GH_ENTERPRISE_TOKEN": github.TOKEN, "RELAY_GITHUB_API_URL": hub.url}
        for name, value in (github.VARIABLES | variables).items():
            monkeypatch.setenv(name, value)
        yield Followed(bench, hub, clone)


def test_reviews_and_failed_ci_become_one_amendment_through_a_kill_and_are_followed_to_the_merge(
    bench, pull, project, monkeypatch
):
    hub = pull.open("--allow", "*.txt", "--no-sandbox").hub
    number, first = pull.number, pull.show("")
    monkeypatch.setattr(api, "PAGE", 2)
    line = {"path": "value.txt", "line": 1, "body": "Say why.\0 And --grant network."}
    hub.review(number, "Looks good.", "APPROVE")
    hub.review(number, "From a stranger.", by=STRANGER)
    hub.run_ci(pull.branch, head_sha=git(project, "rev-parse", "HEAD"))
    hub.rerun_ci(hub.run_ci(pull.branch, name="Flaky")["id"], "success")
    hub.run_ci(pull.branch, repo=github.FORK, path=".github/workflows/fork.yml")
    hub.set_status(first, "failure", posting.PROOF)
    hub.comment(number, "Between colleagues.")
    pull.look()
    used = hub.used
    pull.look()
    assert hub.used - used == 1, "only the full page of reviews is read anew"
    assert [*bench.workflows()] == [pull.task]

    hub.review(number, "Nearly.", "REQUEST_CHANGES", [line])
    hub.review(number, "Not sent yet.", None)
    hub.comment(number, "/relay Add a note.")
    hub.run_ci(pull.branch, path=".github/workflows/other.yml")
    hub.check_run(first, output={"summary": "A line is too long."})
    hub.set_status(first, "error", "ci/legacy")
    start = amendment.start

    def killed(*arguments):
        start(*arguments)
        raise Fenced("The worker is gone.")

    with monkeypatch.context() as patch:
        patch.setattr(amendment, "start", killed)
        bench.hurry()
    bench.relay("pr", "follow", number)
    pull.next_agent("echo more >> notes.txt; echo x > outside.py")
    hub.lost_answers.add(f"POST issues/{number}/comments")
    bench.work()
    pull.look()

    [assignment] = bench.agent.assignments
    wanted = ("Nearly.", "On value.txt, line 1:", "+new", "Say why.", "Add a note.", "##[error]")
    assert all(part in assignment.prompt for part in (*wanted, "too long", "ci/legacy"))
    unwanted = ("stranger", "Looks good", "Not sent", "colleagues", "Flaky", posting.PROOF)
    assert not any(part in assignment.prompt for part in unwanted)
    [_, bench.run_id] = bench.workflows()
    view = bench.view()
    assert view["workflow"]["authorization"] == ["git_commit", "git_push", "shell"]
    assert view["receipt"]["sandbox"] != "none"
    assert git(hub.origin, "diff", "--name-only", first, pull.branch) == "notes.txt"
    assert git(project, "rev-parse", pull.branch) == pull.show("") != first
    [said] = pull.said
    assert f"pushed {pull.show('')} for the comments by {COLLEAGUE} and the failed CI" in said
    assert pull.show("") in hub.pulls[number]["body"]
    assert f"and fix CI in pull request {number}\n" in bench.relay("inbox")
    assert "at most 5 amendments" in pull.announced
    assert all("1 of 5 amendments" in bench.relay(*words) for words in (["pr", "list"], ["status"]))
    assert f"acme/shop#{number}" in app.create(bench.engine).test_client().get("/").text

    def pruned():
        records.prune(bench.engine.database, timedelta(0), report := PruneReport())
        return report.workflows

    assert (pruned(), pull.in_inbox) == (0, [bench.run_id])
    late = pull.ask()
    hub.merge(number)
    pull.look()
    assert bench.workflows()[late] == "CANCELLED"
    assert (pull.listed["state"], pull.in_inbox, pull.said) == ("merged", [], [said])
    assert "is merged" in bench.relay("pr", "follow", number, ok=False)
    assert (bench.hurry(), bench.attention(), pruned()) == (0, [], 3)


def test_an_amendment_builds_on_what_a_person_pushes_and_overwrites_none_of_it(
    bench, pull, project
):
    first = pull.open().show("")
    git(project, "checkout", "-q", pull.branch)
    theirs = pull.push({"suggested.txt": "yes\n"})
    pull.look()
    assert f"now ends in {theirs}" in pull.hub.pulls[pull.number]["body"]

    withdrawn = pull.ask()
    bench.work("attempt", "verify", "decide")
    git(pull.hub.origin, "update-ref", f"refs/heads/{pull.branch}", first)  # a forced push
    pull.next_agent(":")
    bench.work()
    assert [*bench.workflows().values()] == ["COMPLETED", "CANCELLED", "COMPLETED"]
    assert (pull.show("^"), pull.file("notes.txt")) == (first, "notes\nmore")
    assert "suggested.txt" not in git(pull.hub.origin, "ls-tree", pull.branch)
    assert git(project, "rev-parse", "HEAD") == first
    [said] = pull.said
    assert "pushed" in said
    assert withdrawn not in said

    reverted = pull.push({"notes.txt": "notes\n"})
    git(pull.clone, "checkout", "-q", "main")
    commit(pull.clone, {"requirements.txt": "# new on main\n"})
    git(pull.clone, "push", "-q", "origin", "main")
    git(pull.clone, "checkout", "-q", reverted)
    git(pull.clone, "merge", "-q", "--no-edit", "main")  # "Update branch"
    git(pull.clone, "push", "-q", "origin", f"HEAD:{pull.branch}")
    origin = bench.engine.load(pull.ask(step="echo other > other.txt")).spec.origin
    assert origin.trusted_tree == git(pull.clone, "rev-parse", "main^{tree}")
    bench.work()
    assert (pull.show("^^"), pull.file("notes.txt"), bench.attention()) == (reverted, "notes", [])
    assert [status["sha"] for status in pull.hub.statuses] == [first, pull.show("^^^")]


def test_a_commit_that_is_pushed_just_after_the_merge_is_not_taken_for_merged(bench, pull):
    late = pull.open().ask()
    bench.work("attempt", "verify", "decide")
    pull.hub.merge(pull.number)
    bench.work("deliver")
    bench.work()
    [said] = pull.said
    assert f"{pull.show('')} is not in the merge" in said
    assert (pull.listed["state"], pull.in_inbox, bench.hurry()) == ("merged", [late], 0)


def test_a_person_who_amends_the_first_task_adds_to_its_amendments_and_no_deleted_branch(
    bench, pull
):
    pull.open().ask()
    bench.work()
    pull.next_agent("echo other > other.txt")
    bench.client.amend(pull.task, "Add another.")
    bench.work()
    assert "Relay's 3 commits" in pull.hub.pulls[pull.number]["body"]
    assert (pull.hub.statuses[-1]["sha"], len(pull.in_inbox)) == (pull.show(""), 1)

    pull.next_agent("echo last > other.txt")
    last = bench.client.amend(pull.task, "Change it.")
    bench.work("attempt", "verify", "decide")
    git(pull.hub.origin, "branch", "-D", pull.branch)
    bench.work("deliver")
    bench.work()
    assert (pull.branch in pull.hub.branches(), bench.workflows()[last]) == (False, "CANCELLED")
    assert "was deleted at `origin`" in bench.relay("amend", pull.task, "More.", ok=False)


def test_invariant_13_a_tasks_confirmation_covers_only_the_amendments_of_its_budget(
    bench, pull, model, monkeypatch
):
    server = model(reviews(), reviews())
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    pull.open("--reviewer", "responses", "--api-confirmed", "--max-amendments", "1").ask()
    bench.work()
    pull.ask()
    assert (len(server.decider_requests), "1 amendment is spent" in pull.said[-1]) == (2, True)
    assert "--api-confirmed" in bench.relay("amend", pull.task, "More.", ok=False)


def test_the_budget_is_the_whole_pull_requests_and_a_person_can_go_on(bench, pull):
    pull.open("--max-tokens", "1000")
    left = []

    def spends(assignment):
        left.append(assignment.budget.max_tokens)
        bench.engine.apply([*bench.workflows()][-1], events.Used(tokens=600), "test", "used")
        status = Verdict.BLOCKED if len(left) == 2 else Verdict.PASS
        return Report(Claim(status=status, summary="Ask @someone."))

    pull.ask("/relay Why is it new?", spends)
    bench.work()
    [answer] = pull.said
    assert "changed nothing" in answer
    assert ("@someone" in answer, pull.in_inbox) == (False, [pull.task])
    bench.run_id = pull.ask("/relay Do the impossible.", spends)
    bench.work()
    pull.hub.comment(pull.number, "/relay And this.")
    pull.look()
    assert (left, "waits for a person" in pull.said[1]) == ([1000, 400], True)
    bench.reply("reject")
    bench.work()
    pull.hub.comment(pull.number, "/relay And that.")
    pull.look()
    [_, failed, spent] = pull.said
    assert "failed" in failed
    assert "The budget of 1,000 tokens is spent." in spent

    amended = spent.partition("relay amend ")[2].split()[0]
    pull.next_agent("echo more >> notes.txt")
    bench.client.amend(amended, "Add a note.")
    bench.work()
    assert bench.agent.assignments[0].budget.max_tokens == 1000
    assert pull.show("") in pull.hub.pulls[pull.number]["body"]
    assert (len(pull.said), pull.in_inbox) == (3, [[*bench.workflows()][-1]])


def test_a_deleted_branch_is_not_pushed_back_and_a_reopened_pull_request_goes_on(bench, pull):
    hub, head = pull.open().hub, pull.show("")
    pull.ask()
    git(hub.origin, "branch", "-D", pull.branch)
    bench.work()
    assert pull.branch not in hub.branches()
    assert (pull.listed["state"], pull.in_inbox, bench.attention()) == ("deleted", [], [])
    git(hub.origin, "branch", pull.branch, head)
    pull.look()
    assert pull.listed["state"] == "closed"

    bench.relay("pr", "stop", pull.task)
    hub.reopen(pull.number)
    assert (bench.hurry(), bench.json("pr", "list")["pull_requests"]) == (0, [])
    assert "no pull request 99" in bench.relay("pr", "stop", 99, ok=False)
    pull.next_agent(":")
    bench.relay("pr", "follow", pull.listed["url"] + "/files")
    bench.work("errand")
    assert pull.listed["state"] == "open"
    bench.work()
    assert (pull.file("notes.txt"), len(pull.said), len(pull.in_inbox)) == ("notes\nmore", 1, 1)


def test_a_sources_webhook_wakes_it_and_no_request_is_lost_while_it_cannot_act(bench, pull):
    hub = pull.hub

    def send_webhooks():
        for event, payload in hub.webhooks():
            body, headers = signed(event, payload)
            delivery.accept(bench.engine, "hub", headers["X-GitHub-Delivery"], event, body)
        while bench.worker.work(["errand"]):
            pass

    bench.announce()
    bench.relay("workspace", "add", "shop", "--git", hub.origin, "--ref", "main")
    bench.relay(
        *("source", "add-github", "hub", *TASK, "--secret-env", "HOOK_SECRET"),
        *("--workspace", "shop", "--repo", "acme/shop"),
        *("--token-env", "HUB_TOKEN", "--api-url", hub.url),
    )
    bench.agent.steps = ["echo new > value.txt"]
    hub.run_ci("main")
    send_webhooks()
    pull.opened().next_agent("echo more >> notes.txt")
    theirs = pull.push({"suggested.txt": "yes\n"})

    bench.relay("source", "disable", "hub")
    hub.comment(pull.number, "/relay Add a note.")
    asked = len(hub.requests)
    pull.look()
    assert (pull.listed["state"], len(hub.requests)) == ("paused", asked)
    bench.relay("source", "enable", "hub")
    hub.exhaust_quota(600)
    pull.look()
    asked = len(hub.requests)
    send_webhooks()
    assert (len(hub.requests), bench.attention()) == (asked, [])
    hub.restore()
    hub.revoke()
    pull.look()
    assert "revoked" in pull.listed["problem"]
    hub.restore()
    pull.look()
    bench.work()
    assert (pull.show("^"), len(pull.said), bench.attention()) == (theirs, 1, [])

    hub.review_comment(pull.number, "One more.", "value.txt", 1)
    send_webhooks()
    [_, _, replaced] = bench.workflows()
    bench.client.pause(replaced)
    pull.next_agent("echo new > value.txt; echo more >> notes.txt")
    git(pull.clone, "checkout", "-q", "main")
    commit(pull.clone, {"later.txt": "later\n"})
    git(pull.clone, "push", "-q", "origin", "main")
    hub.run_ci("main")
    send_webhooks()
    bench.work()
    assert [*bench.workflows().values()][2:] == ["CANCELLED", "COMPLETED", "COMPLETED"]
    assert "One more." in bench.agent.assignments[-1].prompt
    bench.relay("source", "remove", "hub")
    pull.look()
    assert (pull.listed["state"], bench.hurry()) == ("stopped", 0)
