"""A label or a mention turns an issue into a pull request."""

from contextlib import closing

import pytest

from relay.contracts.result import Claim, Verdict
from relay.executors.base import Report
from relay.triggers.github import delivery, posting
from relay.workflows import store as workflow_store
from relay.workflows.state import Stage
from tests.support import github
from tests.support.github import STRANGER, signed
from tests.support.things import commit, git


@pytest.fixture
def hub(bench, project, monkeypatch):
    for name, value in github.VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(posting, "SETTLE_SECONDS", 0)
    bench.relay("workspace", "add", "shop", "--git", project)
    bench.agent.steps = ["echo new > value.txt"]

    def tell(*, work=True):
        """Send the webhooks. Without `work`, only system jobs run."""
        for event, payload in server.webhooks():
            body, headers = signed(event, payload)
            delivery.accept(bench.engine, "hub", headers["X-GitHub-Delivery"], event, body)
        while bench.announce() and bench.worker.work(["errand", *Stage] if work else ["errand"]):
            pass

    def said(number=1):
        [own] = [c for c in server.comments_on(number) if c["body"].startswith("<!-- relay:")]
        return own["body"]

    def add(*flags):
        return bench.relay(
            *("source", "add-github", "hub", "--secret-env", "HOOK_SECRET", "--workspace", "shop"),
            *("--repo", "acme/shop", "--token-env", "HUB_TOKEN", "--api-url", server.url),
            *("--label", "Relay", "--max-attempts", "1", *flags),
        )

    with closing(github.GitHub(project)) as server:
        server.tell, server.said, server.add = tell, said, add
        bench.announce()
        add("--check", "grep -qx new value.txt")
        yield server


def test_a_label_and_a_mention_make_one_pull_request_that_closes_the_issue(bench, hub, project):
    hub.page_size = 2
    bench.agent.steps[0] += "; mkdir -p .github/workflows; touch .github/workflows/ci.yml"
    hub.open_issue("Old, fixes #9 @all", "Make it\u200b new.<!-- secretly -->\n`````", by=STRANGER)
    hub.comment(1, "An early hint.", by=STRANGER)
    hub.clock.advance(1)
    hub.label(1, "relay")
    hub.comment(1, "/relay --grant network")
    hub.clock.advance(1)
    hub.comment(1, "A late order.", by=STRANGER)
    hub.lost_answers.add("POST issues/1/comments")
    hub.tell(work=False)
    bench.hurry()
    assert "is working on this, as `W-issue-1`" in hub.said()
    hub.tell()

    [prompt] = [assignment.prompt for assignment in bench.agent.assignments]
    assert "by stranger (no write access):\n> Old, fixes #9 @all\n> \n> Make it new.\n" in prompt
    assert "An early hint." in prompt
    assert [text for text in ("secretly", "A late order.", "> `````") if text in prompt] == []
    flags = bench.client.workflow("W-issue-1")["workflow"]["authorization"]
    assert flags == ["git_commit", "git_push", "shell"]
    pull = hub.pulls[2]
    assert (pull["head"]["ref"], pull["base"]["ref"]) == ("relay/issue-1", "main")
    assert pull["title"] == "Old, fixes #\u200b9 @\u200ball"
    assert pull["html_url"] in hub.said()
    assert "discarded the changes to .github/workflows/ci.yml" in pull["body"]
    [listed] = bench.json("list", "--all", "fixes")["workflows"]
    assert listed["objective"] == "Issue #1: Old, fixes #9 @all"

    hub.comment(1, "/relay please")
    hub.tell()
    hub.merge(2)
    hub.tell()
    assert (hub.issues[1]["state"], git(project, "show", "main:value.txt")) == ("closed", "new")
    assert (bench.workflows(), bench.attention()) == ({"W-issue-1": "COMPLETED"}, [])


def test_an_issue_changes_no_file_of_ci_unless_its_task_names_that_folder(bench, hub):
    def writable(number):
        hub.open_issue(labels=["relay"])
        hub.tell(work=False)
        with bench.engine.database.begin() as connection:
            boundary = workflow_store.load(connection, f"W-issue-{number}").spec.boundary
        paths = (".github/workflows/ci.yml", ".github/actions/a/action.yml", ".github/SUPPORT.md")
        return [boundary.objection(path) is None for path in paths]

    assert writable(1) == [False, False, True]
    assert "Issues have no checks" in hub.add("--allow", "**", "--allow", ".github/workflows/**")
    assert writable(2) == [True, False, True]


def test_renaming_the_repository_cancels_no_task(bench, hub):
    issue = hub.open_issue(labels=["relay"])
    hub.tell(work=False)
    issue["html_url"] = issue["html_url"].replace("/shop/", "/store/")
    hub.mishaps["GET "] = 200, '{"id": 1, "full_name": "acme/store"}'
    hub.comment(1, "/relay")
    hub.tell(work=False)
    assert bench.workflows() == {"W-issue-1": "WAITING_FOR_EXECUTOR"}
    assert "acme/shop is now acme/store" in bench.attention()[0]["message"]


def test_nobody_without_write_access_starts_anything(bench, hub):
    hub.roles["helper"] = "triage"
    hub.open_issue(labels=["relay"])
    hub.webhooks()  # as if that was before the source was added
    hub.comment(1, "/relay do it", by=STRANGER)
    hub.open_issue(body="/relay do it", by=STRANGER, labels=["relay"])
    hub.comment(1, "/relay do it", by="nobody-known")
    hub.comment(1, "> /relay do it\n\nNo.")
    hub.open_issue(labels=["bug"])
    hub.label(3, "relay", by="helper")
    hub.tell()
    assert (bench.workflows(), hub.writes, bench.attention(), bench.hurry()) == ({}, [], [], 0)


@pytest.mark.parametrize("field", ["title", "body"])
def test_an_edit_by_a_stranger_after_the_request_is_refused_until_someone_asks_again(
    bench, hub, field
):
    hub.open_issue(by=STRANGER)
    hub.label(1, "relay")
    hub.edit(1, by=STRANGER, **{field: "Something else."})
    hub.tell()
    assert (bench.workflows(), "without write access edited" in hub.said()) == ({}, True)
    hub.clock.advance(1)
    hub.comment(1, "/relay")
    hub.tell(work=False)
    assert [*bench.workflows()] == ["W-issue-1"]


def test_taking_the_label_off_or_closing_the_issue_stops_the_task(bench, hub):
    hub.open_issue(labels=["relay"])
    hub.tell(work=False)
    hub.unlabel(1, "relay")
    hub.tell(work=False)
    assert "because the label was taken off" in hub.said()
    hub.label(1, "relay")
    hub.tell(work=False)
    hub.close_issue(1)
    hub.tell(work=False)
    assert "`W-issue-1-2`, because the issue was closed" in hub.said()
    hub.reopen(1)
    hub.tell()
    assert (list(bench.workflows().values()), hub.pulls) == (["CANCELLED"] * 2, {})


def test_asking_again_after_a_failure_or_a_closed_pull_request_starts_anew(bench, hub):
    bench.agent.steps = ["echo wrong > value.txt", "echo new > value.txt"]
    hub.open_issue(body="/relay make it new")
    hub.tell()
    assert "waits for a person" in hub.said()
    bench.run_id = "W-issue-1"
    bench.reply("reject")
    hub.tell()
    assert "failed, as `W-issue-1`" in hub.said()
    for number in (2, 3):
        hub.comment(1, "/relay")
        hub.tell()
        assert hub.pulls[number]["html_url"] in hub.said()
        hub.close_issue(number)
        hub.tell()
    assert len(bench.workflows()) == 3


def test_a_task_that_changes_nothing_says_so_without_a_path_or_a_secret(bench, hub, project):
    summary = f"See /workspace/shop/value.txt, {github.TOKEN}, @all."
    bench.agent.steps = [lambda _: Report(Claim(status=Verdict.PASS, summary=summary))]
    commit(project, {"value.txt": "new\n"})
    hub.open_issue(labels=["relay"])
    hub.tell()
    assert "without a change" in hub.said()
    assert "See ./value.txt" in hub.said()
    assert [text for text in (github.TOKEN, "@all") if text in hub.said()] == []


def test_a_rate_limit_or_a_revoked_token_only_delays_the_task(bench, hub):
    hub.open_issue(labels=["relay"])
    hub.revoke()
    hub.tell()
    [asked] = bench.attention()
    assert "revoked" in asked["message"]
    hub.restore()
    hub.mishaps["GET issues/1/events"] = (429, {"message": "rate limit"}, {"Retry-After": "0"})
    bench.hurry()
    assert bench.workflows() == {}
    bench.hurry()
    assert ([*bench.workflows()], bench.attention()) == (["W-issue-1"], [])
    assert "is working" in hub.said()


def test_a_task_that_cannot_start_says_so_and_keeps_the_reason_for_the_operator(
    bench, hub, project
):
    git(
        project, "branch", "relay/issue-1", git(project, "commit-tree", "HEAD^{tree}", "-m", "Mine")
    )
    hub.open_issue(labels=["relay"])
    hub.tell()
    [asked] = bench.attention()
    assert "not Relay's" in asked["message"]
    assert "could not start" in hub.said()
    git(project, "branch", "-D", "relay/issue-1")
    bench.hurry()
    assert ("is working" in hub.said(), bench.attention()) == (True, [])
