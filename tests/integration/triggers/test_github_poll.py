"""A source that polls: what it finds, what that costs, and its token."""

import json
from contextlib import closing
from datetime import timedelta

import pytest

from relay.contracts.repository import Access
from relay.ops import doctor
from relay.triggers.github import api, delivery, pacing, rules
from relay.triggers.github.polling import feeds
from relay.triggers.github.polling import job as poll
from relay_web import ingress
from tests.support import git_server, github
from tests.support.github import signed
from tests.support.things import commit, git, write

ADD = ("source", "add-github", "hub", "--poll")
HOOKS = ("--secret-env", "HOOK_SECRET")
FIX = ("Fix CI.", "--check", "grep -qx new value.txt", "--grant=git_commit", "--grant=git_push")
EVENTS = tuple({feed.event for feed in feeds.FEEDS})


@pytest.fixture
def hub(bench, project, monkeypatch):
    for name, value in github.VARIABLES.items():
        monkeypatch.setenv(name, value)
    bench.agent.steps = ["echo new > value.txt"]

    def add(*flags, ok=True):
        bench.announce()
        if not bench.sql("SELECT FROM registry"):
            bench.relay("workspace", "add", "shop", "--git", project, "--ref", "main")
        rule = ("--workspace", "shop", "--repo", "acme/shop", "--token-env", "HUB_TOKEN")
        return bench.relay(*ADD, *rule, "--api-url", server.url, *flags, ok=ok)

    def send(webhooks):
        for event, payload in webhooks:
            body, headers = signed(event, payload)
            delivery.accept(bench.engine, "hub", headers["X-GitHub-Delivery"], event, body)
            while bench.worker.work(["errand"]):
                pass

    with closing(github.GitHub(project)) as server:
        server.add, server.send = add, send
        server.clock.stop()  # so all that happens shares one second
        yield server


@pytest.fixture
def heard(bench, monkeypatch):
    """Puts one rule that reads every event in place of all. Returns a poll, and what it gave."""
    hooks = []

    def apply(job, name, given, hook):
        hooks.append((hook.event, hook.action, hook.number or hook.run.run_attempt))

    def after_a_poll():
        bench.drain()
        found, hooks[:] = sorted(hooks), []
        return found

    monkeypatch.setattr(rules, "RULES", (rules.Rule(lambda _: True, EVENTS, apply),))
    return after_a_poll


@pytest.fixture
def feature(project):
    git(project, "checkout", "-qb", "feature")
    commit(project, {"pay.py": "one\n"})
    return "feature"


def stored(bench):
    return bench.sql("SELECT count(*) FROM events")


def problem(bench):
    return bench.json("source", "list")["sources"][0]["problem"]


def test_what_existed_before_is_no_news_and_an_idle_poll_is_free(bench, hub, heard, feature):
    hub.clock.advance(-7200)
    hub.open_pull(feature)
    hub.clock.advance(7200)
    hub.run_ci("main")
    hub.comment(hub.open_issue(labels=["relay"])["number"], "/relay do it")
    hub.review_comment(hub.open_pull(feature)["number"], "Why?", "pay.py", 1)
    hub.add(*FIX)
    assert heard() == []
    before, asked = (hub.used, stored(bench)), len(hub.requests)
    assert (heard(), hub.used, stored(bench)) == ([], *before)
    assert {request.status for request in hub.requests[asked:]} == {304}
    hub.comment(1, "A comment is no push.")
    assert heard() == [("issue_comment", "created", 1)]


def test_only_the_lists_that_the_rules_read_are_polled(bench, hub):
    hub.add(*FIX)
    hub.requests.clear()
    bench.drain()
    assert [(each.name, each.query["status"]) for each in hub.requests] == [
        ("GET actions/runs", "failure"),
        ("GET actions/runs", "timed_out"),
    ]


def test_nothing_is_missed_over_several_pages_or_within_one_second(hub, heard, monkeypatch):
    monkeypatch.setattr(api, "PAGE", 2)
    hub.add(*FIX)
    kinds = [("issue_comment", "created"), ("issues", "labeled"), ("issues", "opened")]
    for _ in range(2):
        numbers = [hub.open_issue(labels=["relay"])["number"] for _ in range(3)]
        for number in numbers:
            hub.comment(number, "More.")
        assert heard() == [(*kind, number) for kind in kinds for number in numbers]
    hub.clock.advance(3 * 24 * 3600)
    hub.unlabel(1, "relay")
    hub.close_issue(2)
    assert heard() == [("issues", "closed", 2), ("issues", "unlabeled", 1)]
    assert heard() == []


def test_a_run_that_ends_late_or_is_run_again_is_found_behind_newer_ones(hub, heard, monkeypatch):
    monkeypatch.setattr(api, "PAGE", 2)
    old = hub.run_ci("main")
    hub.add(*FIX)
    slow = hub.run_ci("main", None)
    hub.clock.advance(20 * 24 * 3600)
    for conclusion in ("failure", "failure", "timed_out", "success", "cancelled"):
        hub.run_ci("main", conclusion)
    assert heard() == [("workflow_run", "completed", 1)] * 3
    hub.finish_ci(slow["id"])
    assert heard() == [("workflow_run", "completed", 1)]
    hub.rerun_ci(old["id"])
    assert heard() == [("workflow_run", "completed", 2)]


def test_each_change_of_a_pull_request_is_found(hub, heard, project, feature):
    def actions():
        return [action for _, action, _ in heard()]

    hub.add(*FIX)
    pull = hub.open_pull(feature, draft=True)
    assert actions() == ["opened"]
    pull["draft"] = False
    assert actions() == ["ready_for_review"]
    hub.review_comment(1, "Why?", "pay.py", 1)
    assert actions() == ["submitted", "created"]
    for move in (["commit", "-q", "--amend", "-m", "Again"], ["reset", "-q", "--hard", "@{1}"]):
        git(project, *move)
        assert actions() == ["synchronize"]
    git(project, "branch", "stacked", "main")
    pull["base"]["ref"] = "stacked"
    assert actions() == ["edited"]
    git(project, "checkout", "-q", "main")
    git(project, "branch", "-D", feature)
    assert actions() == ["closed"]


@pytest.mark.parametrize("poll_first", [True, False])
def test_an_event_seen_both_ways_acts_once(bench, hub, heard, feature, poll_first):
    run_id = bench.submit()
    bench.client.pause(run_id)
    hub.add(*FIX, *HOOKS, "--workflow", run_id)
    hub.run_ci("main")
    hub.review_comment(hub.open_pull(feature)["number"], "Why?", "pay.py", 1)
    hub.comment(hub.open_issue(labels=["relay"])["number"], "More.")
    webhooks = [each for each in hub.webhooks() if each[0] != "check_run"]
    found = heard() if poll_first else []
    hub.send(webhooks)
    found += heard()
    assert len(found) == len(set(found)) == len(webhooks) == 7
    assert [bench.types().count(f"github.{kind}") for kind in ("ci_failed", "pr_updated")] == [1, 1]
    traced = (
        "SELECT count(*) FROM events WHERE owner = 'source:hub' AND type = 'github.event_received'"
    )
    assert bench.sql(traced) == [(7,)]


def test_a_source_with_no_workspace_wakes_its_workflow_for_one_ci_workflow(bench, hub):
    run_id = bench.submit()
    bench.decide("WAIT")
    reach = ("--repo", "acme/shop", "--api-url", hub.url, "--token-env", "HUB_TOKEN")
    bench.relay(*ADD, *reach, "--workflow", run_id, "--ci-workflow", "Tests")
    hub.run_ci("main", name="Lint", workflow_id=2)
    bench.drain()
    assert bench.workflows() == {run_id: "PAUSED"}
    hub.run_ci("main", name="Tests of a push")
    hub.mishaps["GET actions/workflows/1"] = 200, '{"name": "Tests"}'
    bench.drain()
    assert bench.workflows() == {run_id: "COMPLETED"}


def test_a_renamed_repository_is_reported_and_loses_nothing(bench, hub, heard):
    hub.add(*FIX)
    hub.open_issue()
    hub.mishaps["GET "] = 200, '{"id": 1, "full_name": "acme/store"}'
    assert heard() == []
    assert "acme/shop is now acme/store" in bench.attention()[0]["message"]
    assert heard() == [("issues", "opened", 1)]


def test_a_poll_that_dies_before_it_saves_its_place_repeats_nothing(bench, hub, heard, monkeypatch):
    def dying(*arguments, accept=delivery.accept_found):
        accept(*arguments)
        raise OSError("killed")

    hub.add(*FIX)
    hub.open_issue()
    hub.open_issue()
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "accept_found", dying)
        assert heard() == [("issues", "opened", 1)]
    assert (heard(), bench.attention()) == ([("issues", "opened", 2)], [])


def test_a_replaced_source_goes_on_and_a_disabled_one_skips_that_time(bench, hub, heard):
    hub.add(*FIX)
    hub.open_issue()
    hub.add(*FIX, "--poll-every", "5m")
    assert heard() == [("issues", "opened", 1)]
    bench.relay("source", "disable", "hub")
    hub.open_issue()
    bench.relay("source", "enable", "hub")
    assert heard() == []
    hub.open_issue()
    assert heard() == [("issues", "opened", 3)]
    assert "acme/shop is polled every 300 s" in bench.relay("source", "list")


def test_a_rate_limit_holds_back_every_job_with_that_token(bench, hub, heard):
    hub.add(*FIX)
    hub.open_issue()
    hub.exhaust_quota(1800)
    assert (heard(), bench.attention()) == ([], [])
    assert "rate limit holds back the token in HUB_TOKEN until" in problem(bench)
    assert bench.sql("SELECT due_at > now() + interval '29 minutes' FROM jobs") == [(True,)]
    access, asked = Access(repo="acme/shop", api_url=hub.url), len(hub.requests)
    pace = pacing.Pace(bench.redis, github.TOKEN)
    with api.opened(access, github.TOKEN, pace) as other, pytest.raises(api.RateLimited):
        other.call("GET", "issues/1")
    assert len(hub.requests) == asked
    hub.clock.advance(1800)
    assert (heard(), problem(bench)) == ([("issues", "opened", 1)], None)


def test_writes_with_one_token_take_turns(bench, hub, monkeypatch):
    waits, access = [], Access(repo="acme/shop", api_url=hub.url)
    hub.open_issue()
    monkeypatch.setattr(pacing, "WRITE_SECONDS", 1000)
    monkeypatch.setattr(pacing, "sleep", waits.append)
    for _ in range(3):
        with api.opened(access, github.TOKEN, pacing.Pace(bench.redis, github.TOKEN)) as client:
            client.call("GET", "issues/1")
            client.call("POST", "issues/1/comments", {"body": "Done."})
    assert [round(seconds, -3) for seconds in waits] == [0, 1000, 2000]


def test_an_outage_is_shown_at_once_and_asks_for_attention_only_if_it_lasts(
    bench, hub, monkeypatch
):
    def fails():
        hub.mishaps["GET actions/runs"] = (502, "Bad gateway")
        bench.drain()
        return len(bench.attention()), stored(bench)

    hub.add(*FIX)
    assert fails() == fails() == (0, stored(bench))
    assert "502" in problem(bench)
    monkeypatch.setattr(poll, "PATIENCE", timedelta())
    assert fails() == fails() == (1, stored(bench))
    bench.drain()
    assert (bench.attention(), problem(bench)) == ([], None)


def test_a_list_that_the_token_may_not_read_holds_up_no_other(bench, hub, heard):
    refusal = (
        403,
        '{"message": "Not accessible"}',
        {"X-Accepted-GitHub-Permissions": "actions=read"},
    )
    hub.mishaps["GET actions/runs"] = refusal
    assert "It needs actions=read" in hub.add(*FIX, ok=False)
    hub.add(*FIX)
    hub.open_issue()
    hub.mishaps["GET actions/runs"] = refusal
    assert heard() == [("issues", "opened", 1)]
    assert "It needs actions=read" in bench.attention()[0]["message"]
    assert (heard(), bench.attention()) == ([], [])


def test_a_list_that_goes_on_at_another_host_is_not_followed(hub):
    hub.mishaps["GET issues"] = 200, "[]", {"Link": f'<{hub.storage.url}/1>; rel="next"'}
    with api.opened(Access(repo="acme/shop", api_url=hub.url), github.TOKEN) as client:
        with pytest.raises(api.Unavailable, match="where the token is not sent"):
            list(client.each("issues"))
        roles = {"a": "maintain", "b": "triage"}
        hub.roles |= roles
        assert [client.can_write(login) for login in (*roles, "gone", None)] == [True] + [False] * 3
    assert hub.sent_to_storage == []


def test_an_attention_about_an_unusable_run_outlasts_the_next_poll(bench, hub):
    hub.add(*FIX)
    hub.run_ci("main")["head_sha"] = "not a commit"
    bench.drain()
    bench.drain()
    [asked] = bench.attention()
    assert "workflow_run.head_sha" in asked["message"]


def test_a_source_that_only_polls_takes_no_webhook(bench, hub):
    hub.add(*FIX)
    body, headers = signed("ping", {}, secret="")
    client = ingress.create(bench.engine, 1000).test_client()
    assert client.post("/webhooks/github/hub", data=body, headers=headers).status_code == 404


def test_a_token_that_nothing_needs_any_more_needs_no_attention(bench, hub):
    hub.add(*FIX)
    hub.revoke()
    bench.drain()
    assert len(bench.attention()) == 1
    bench.relay("source", "remove", "hub")
    bench.drain()
    assert (bench.attention(), bench.hurry()) == ([], 0)


def test_one_command_in_a_clone_fixes_ci_with_the_login_of_gh(
    bench, hub, project, tmp_path, monkeypatch
):
    def log_in(token):
        write(tmp_path, {"gh/hosts.yml": f"127.0.0.1:\n  user: owner\n  oauth_token: {token}\n"})

    monkeypatch.setenv("GH_CONFIG_DIR", str(tmp_path / "gh"))
    monkeypatch.setenv("CODESPACES", "true")
    monkeypatch.setenv("GITHUB_TOKEN", "a-token-for-another-host")
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/shop.git").symlink_to(project / ".git")
    git(tmp_path, "clone", "-q", project, clone := tmp_path / "clone")
    write(clone, {"relay.toml": 'checks = ["grep -qx new value.txt"]\n'})
    monkeypatch.chdir(clone)
    hub.tokens = {git_server.TOKEN}
    command = (*ADD, "--api-url", hub.url, "Fix CI.", "--grant=git_commit", "--grant=git_push")
    with git_server.serving(str(tmp_path)) as server:
        git(clone, "remote", "set-url", "origin", f"{server.url}/acme/shop")
        assert "gh auth login --hostname 127.0.0.1" in bench.relay(*command, ok=False)
        log_in("an-old-login")
        assert "has expired. Run `gh auth login" in bench.relay(*command, ok=False)
        log_in(git_server.TOKEN)
        bench.announce()
        bench.relay(*command)
        hub.run_ci("main")
        bench.hurry()
        while bench.worker.work(["errand"]):
            pass

        hub.revoke()
        for _ in range(3):
            bench.drain()
        [asked] = bench.attention()
        assert "it is revoked or has expired. Run `gh auth login" in asked["message"]
        assert problem(bench) == doctor_says(bench).detail == asked["message"]

        hub.tokens.add("a-new-login")
        log_in("a-new-login")
        bench.drain()
    assert (bench.attention(), len(hub.pulls)) == ([], 1)
    assert git(project, "show", "relay/fix-main:value.txt") == "new"
    assert doctor_says(bench).detail == "acme/shop is polled every 30 s, with the token of `gh`"
    kept = [
        bench.sql(f"SELECT t::text FROM {name} t") for name in ("events", "errands", "registry")
    ]
    assert [
        t for t in (git_server.TOKEN, "a-new-login") if t in json.dumps(kept, default=str)
    ] == []


def doctor_says(bench):
    [found] = doctor.of_github_sources(bench.settings)
    return found


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "Give --poll, or --secret-env"),
        (("--poll",), "nothing to poll for"),
        ((*HOOKS, "--poll-every", "5"), "goes with --poll"),
        (("--poll", "--poll-every", "0.1", *FIX), "--poll-every must be"),
        (("--poll", *FIX), "no clone whose `origin` is on GitHub"),
    ],
)
def test_a_source_that_could_never_hear_of_anything_is_refused(
    bench, project, monkeypatch, flags, words
):
    monkeypatch.chdir(project)
    assert words in bench.relay(*ADD[:3], *flags, ok=False)
