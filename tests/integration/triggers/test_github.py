"""The ingress, and the rules of a GitHub source."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from relay.base import limits
from relay.contracts.remote import Remote, Workspace
from relay.store import registry
from relay.triggers.github import delivery, posting
from relay.workflows.state import Stage
from relay_web import ingress
from tests.support import github
from tests.support.github import FORK, ci_failure, post, pull_event, signed
from tests.support.model_server import finding, reviews
from tests.support.things import commit, git, node
from tests.support.watch import HOSTILE, serving

ADD = ("source", "add-github", "hub", "--secret-env", "HOOK_SECRET")
FIX = (
    "Fix CI.",
    "--check",
    "grep -qx new value.txt",
    "--grant",
    "git_commit",
    "--grant",
    "git_push",
)
REVIEW = ("--review-pulls", "responses", "--api-confirmed")
LINES = "".join(f"line {number}\n" for number in range(1, 41))
INGRESS = ("ingress", "github")


@pytest.fixture
def hub(bench, project, monkeypatch):
    for name, value in github.VARIABLES.items():
        monkeypatch.setenv(name, value)
    bench.relay("workspace", "add", "shop", "--git", project, "--ref", "main")
    bench.agent.steps = ["echo new > value.txt"]

    def add(*flags):
        bench.announce()
        rule = ("--workspace", "shop", "--repo", "acme/shop", "--token-env", "HUB_TOKEN")
        bench.relay(*ADD, *rule, "--api-url", server.url, *flags)

    def send(event, payload):
        body, headers = signed(event, payload)
        delivery.accept(bench.engine, "hub", headers["X-GitHub-Delivery"], event, body)

    with closing(github.GitHub(project)) as server:
        server.add, server.send = add, send
        yield server


@pytest.fixture
def change(hub, project):
    commit(project, {"pay.py": LINES})
    git(project, "checkout", "-qb", "feature")
    commit(project, {"pay.py": LINES.replace("line 5\n", "line five\n")})
    return hub.open_pull("feature")


def test_each_request_gets_its_documented_answer_while_redis_is_down(bench):
    """With field case 23."""
    bench.relay(*ADD)
    bench.relay("source", "add-github", "unset", "--secret-env", "UNSET")
    bench.relay("source", "add-github", "off", "--secret-env", "HOOK_SECRET")
    bench.relay("source", "disable", "off")
    ping, down = signed("ping", {"zen": "é"}, "one"), f"unix://{bench.project}/no-redis"
    largest = b'{"a":"%b"}' % (b"x" * (limits.WEBHOOK - 8))
    with serving(bench, command=INGRESS, RELAY_REDIS_URL=down, **github.VARIABLES) as port:
        with ThreadPoolExecutor(8) as pool:
            answers = sorted(pool.map(lambda _: post(port, *ping), range(8)), key=lambda a: a[0])
        assert answers == [(200, {"status": "duplicate"})] * 7 + [(202, {"status": "accepted"})]
        assert post(port, *signed("ping", {"zen": "a&b é"}, form=True))[0] == 202
        assert post(port, *signed("push", largest))[0] == 202
        refusals = [
            post(port, *signed("ping", {}, "one")),
            post(port, *signed("ping", {}, secret="guess")),
            post(port, ping[0], {"X-Hub-Signature-256": "é"}),
            post(port, *signed("ping", b"{")),
            post(port, *signed("ping", b"[" * 100_000)),
            post(port, *signed("", {})),
            post(port, b"", {"Content-Length": str(10 * limits.WEBHOOK)}),
            post(port, iter([largest, b" "]), signed("push", largest + b" ")[1]),
            post(port, *ping, source="off"),
            post(port, *ping, source="%00"),
            post(port, *ping, source="unset"),
            post(port, None, {}, method="GET"),
        ]
    assert [(status, answer["error"]) for status, answer in refusals] == [
        (409, "delivery_conflict"),
        *[(401, "invalid_signature")] * 2,
        *[(400, "invalid_json")] * 2,
        (400, "missing_headers"),
        *[(413, "payload_too_large")] * 2,
        *[(404, "source_not_found")] * 2,
        (503, "secret_unavailable"),
        (405, "method_not_allowed"),
    ]
    assert (bench.hurry(), bench.hurry(), bench.attention()) == (3, 0, [])
    assert github.SECRET not in json.dumps(bench.json("source", "list"))


def test_only_a_failure_or_a_pull_request_wakes_the_linked_workflow(bench, hub):
    run_id = bench.submit()
    bench.decide("WAIT")
    bench.relay(*ADD, "--workflow", run_id)
    hub.send(*ci_failure("a" * 40, conclusion="success"))
    hub.send(*ci_failure("a" * 40, FORK))
    hub.send("check_run", {"action": "created", "check_run": {}})
    hub.send("issues", {"action": "\0", "repository": 1})
    assert bench.work()["workflow"]["state"] == "PAUSED"
    hub.send(*ci_failure("a" * 40))
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert [kind[7:] for kind in bench.types() if kind.startswith("github.")] == [
        *("workflow_updated", "workflow_updated", "check_updated", "event_received", "ci_failed")
    ]


def test_a_payload_that_fails_validation_reaches_the_operator(bench, hub, caplog):
    hub.add(*FIX)
    hub.send("issues", {"repository": "of no interest"})
    bench.drain()
    assert bench.attention() == []
    for _ in range(2):
        hub.send(*ci_failure("not a commit"))
    bench.drain()
    [attention] = bench.attention()
    for text in (attention["message"], bench.relay("source", "list"), caplog.text):
        assert "workflow_run.head_sha" in text
    bench.relay("human", "reply", attention["attention_id"], "--text", "retry")
    assert (bench.attention(), bench.workflows()) == ([], {})


def test_the_ingress_logs_what_it_refuses(bench, hub, caplog):
    hub.add(*FIX)
    client = ingress.create(bench.engine, limits.WEBHOOK).test_client()
    for body, headers in (signed("ping", b"{", "one"), signed("ping", {}, "two", secret="guess")):
        client.post("/webhooks/github/hub", data=body, headers=headers)
    assert caplog.messages == [
        "Refused the delivery 'one' to '/webhooks/github/hub': invalid_json.",
        "Refused the delivery 'two' to '/webhooks/github/hub': invalid_signature.",
    ]


def test_a_pull_request_does_not_resume_what_an_operator_paused(bench, hub, change):
    run_id = bench.submit()
    bench.client.pause(run_id)
    bench.relay(*ADD, "--workflow", run_id)
    hub.send(*pull_event(change))
    assert bench.work()["workflow"]["state"] == "PAUSED"
    assert bench.types()[-1] == "github.pr_updated"


def test_a_commit_is_fixed_once_and_a_later_fix_updates_the_pull_request(bench, hub, project):
    hub.add(*FIX)
    hub.lost_answers.add("POST pulls")
    failed = git(project, "rev-parse", "HEAD")
    hub.send(*ci_failure(failed))
    hub.send(*ci_failure(failed, name="Lint"))
    bench.drain()
    bench.drain()
    [prompt] = [assignment.prompt for assignment in bench.agent.assignments]
    assert "job 110:\nvalue.txt says old $(touch pwned)\n##[error]" in prompt
    assert "cleanup" not in prompt
    assert hub.sent_to_storage == [None]
    later = commit(project, {"more.txt": "more\n"})
    hub.send(*ci_failure(later, name=f"@everyone {HOSTILE} https://example.com"))
    bench.drain()
    [opened] = hub.pulls.values()
    assert git(project, "rev-parse", "relay/fix-main^") == later
    assert (opened["head"]["ref"], later in opened["body"]) == ("relay/fix-main", True)
    assert "-->\n\n**Proven:** grep -qx new value.txt fails without this change" in opened["body"]
    assert [t for t in ("@everyone", " <img", "https://") if t in opened["body"]] == []
    assert bench.attention() == []


def test_the_notice_of_a_fix_waits_for_its_pull_request(bench, hub, project, tmp_path):
    bench.relay("notify", "add", "journal", "--file", file := tmp_path / "notices.jsonl")
    hub.add(*FIX)
    hub.send(*ci_failure(git(project, "rev-parse", "HEAD")))
    while bench.announce() and bench.worker.work(["errand"]):
        pass
    while bench.worker.work(list(Stage)):
        pass
    [run_id] = bench.workflows()
    assert bench.worker.work(["errand"], f"notice:journal:{run_id}")
    assert not file.exists()
    while bench.worker.work(["errand"]):
        pass
    assert json.loads(file.read_text())["pull_request"] == hub.pulls[1]["html_url"]


@pytest.mark.parametrize(
    "run",
    [
        {"repo": FORK},
        {"repo": None},
        {"conclusion": "cancelled"},
        {"head_branch": "feature"},
        {"head_branch": "relay/fix-main"},
        {"head_branch": "release-gone"},
        {"path": "other.yml"},
    ],
    ids=str,
)
def test_a_run_that_no_rule_covers_starts_nothing(bench, hub, project, run):
    for name in ("feature", "relay/fix-main"):
        git(project, "branch", name)
    hub.add(*FIX, "--branch", "main", "--branch", "rel*", "--ci-workflow", "ci.yml")
    hub.send(*ci_failure(git(project, "rev-parse", "HEAD"), **run))
    bench.drain()
    assert (bench.workflows(), bench.attention(), bench.hurry()) == ({}, [], 0)


def test_a_commit_that_was_forced_away_is_not_brought_back(bench, hub, project):
    hub.add(*FIX)
    for forced_in_time in (True, False):
        hub.send(*ci_failure(commit(project, {"leak.txt": str(forced_in_time)})))
        while not forced_in_time and bench.worker.work(["errand"]):
            pass
        git(project, "reset", "-q", "--hard", "HEAD^")
        bench.drain()
    [asked] = bench.attention()
    assert "has been taken off refs/heads/main" in asked["message"]
    assert (len(bench.workflows()), git(project, "branch", "--list", "relay/*")) == (1, "")


def test_neither_a_tag_nor_an_older_commit_nor_a_merged_branch_gets_in_the_way(bench, hub, project):
    def fails(commit, **run):
        hub.send(*ci_failure(commit, **run))
        bench.drain()
        return git(project, "for-each-ref", "--format=%(parent)", "refs/heads/relay")

    hub.add(*FIX)
    older, newer = git(project, "rev-parse", "HEAD"), commit(project, {"more.txt": "more\n"})
    assert [fails(newer, head_branch="v1"), fails(newer), fails(older)] == ["", newer, newer]
    git(project, "merge", "-q", "relay/fix-main")
    git(project, "branch", "-f", "relay/fix-main", commit(project, {"touch-up.txt": "by hand\n"}))
    broken = commit(project, {"value.txt": "old\n"})
    assert (fails(broken), bench.attention()) == (broken, [])


def test_a_graphs_nodes_see_the_logs_of_a_run_with_a_name_of_its_own(bench, hub, project, tmp_path):
    (graph := tmp_path / "g.json").write_text(json.dumps({"nodes": [node("a", None)]}))
    hub.add("--task", graph, "--ci-workflow", "Tests")
    event, payload = ci_failure(git(project, "rev-parse", "HEAD"), name="Tests of a push")
    hub.send(event, payload | {"workflow": {"name": "Tests"}})
    bench.drain()
    assert "value.txt says old" in bench.agent.assignments[0].prompt


def test_an_allowed_fork_gets_a_patch_and_no_branch(bench, hub, project):
    hub.add(*FIX, "--allow-forks")
    hub.send(*ci_failure(git(project, "rev-parse", "HEAD"), FORK))
    bench.drain()
    assert bench.workflows() == {"W-hub": "COMPLETED"}
    assert (git(project, "branch", "--list", "relay/*"), hub.pulls) == ("", {})


def test_a_rate_limit_is_waited_out_and_a_bad_token_is_named(bench, hub, project, monkeypatch):
    hub.add(*FIX)
    hub.mishaps["GET actions/runs/7/jobs"] = (403, {}, {"Retry-After": "600"})
    hub.send(*ci_failure(git(project, "rev-parse", "HEAD")))
    bench.drain()
    assert bench.sql("SELECT due_at > now() + interval '9 minutes' FROM jobs") == [(True,)]
    monkeypatch.setenv("HUB_TOKEN", "expired")
    bench.drain()
    assert "refuses the token in HUB_TOKEN" in bench.attention()[0]["message"]
    monkeypatch.setenv("HUB_TOKEN", github.TOKEN)
    bench.drain()
    assert (len(hub.pulls), bench.attention()) == (1, [])


def test_field_case_24_findings_outside_the_hunks_go_in_the_summary(bench, hub, change, model):
    found = [finding(lines=(n, n), quote=f"line {n}", claim=f"At {n}.") for n in (4, 7, 30)]
    server = model(reviews(*found, finding(quote="eval(x)", claim="Invented.")))
    hub.add(*REVIEW)
    hub.lost_answers.add("POST pulls/1/reviews")
    for action in ("opened", "reopened", "labeled"):
        hub.send(*pull_event(change, action))
        bench.drain()
    [posted] = hub.reviews
    assert [(c["path"], c["line"]) for c in posted["comments"]] == [("pay.py", 4), ("pay.py", 7)]
    assert (posted["event"], posted["commit_id"]) == ("COMMENT", change["head"]["sha"])
    assert "At 30." in posted["body"]
    assert "Invented" not in json.dumps(posted)
    assert (len(server.decider_requests), bench.hurry()) == (1, 0)


def test_a_post_of_unknown_fate_waits_and_a_422_moves_all_to_the_summary(
    bench, hub, change, model, monkeypatch
):
    model(reviews(finding(lines=(4, 4), quote="line 4")))
    hub.add(*REVIEW)
    hub.mishaps["POST pulls/1/reviews"] = (502, {})
    hub.send(*pull_event(change))
    bench.drain()
    bench.drain()
    assert hub.reviews == []
    monkeypatch.setattr(posting, "SETTLE_SECONDS", 0)
    hub.mishaps["POST pulls/1/reviews"] = (422, {})
    bench.drain()
    [posted] = hub.reviews
    assert (posted["comments"], "It subtracts." in posted["body"]) == ([], True)


def test_a_newer_push_supersedes_whatever_order_deliveries_come_in(
    bench, hub, change, project, model
):
    server = model(reviews())
    hub.add(*REVIEW)
    hub.send(*pull_event(change))
    while bench.worker.work(["errand"]):
        pass
    newest = commit(project, {"more.py": "more\n"})
    hub.send(*pull_event(hub.open_pull("feature", number=1), "synchronize"))
    hub.send(*pull_event(change, "synchronize"))
    hub.send(*pull_event(hub.open_pull("feature", repo=FORK)))
    hub.send(*pull_event(hub.open_pull("feature", draft=True)))
    while bench.worker.work(["errand"]):
        pass
    bench.drain()
    [summary] = hub.comments_on(1)
    assert newest[:12] in summary["body"]
    assert len(server.decider_requests) == 1


def test_a_commit_that_comes_back_is_not_reviewed_again(bench, hub, change, project, model):
    server, first = model(reviews()), change["head"]["sha"]
    hub.add(*REVIEW)
    second = commit(project, {"more.py": "more\n"})
    for head in (first, second, first):
        git(project, "reset", "-q", "--hard", head)
        hub.send(*pull_event(hub.open_pull("feature", number=1), "synchronize"))
        bench.drain()
    [summary] = hub.comments_on(1)
    assert first[:12] in summary["body"]
    assert len(server.decider_requests) == 2


def test_a_new_base_starts_a_review_and_a_disabled_source_posts_none(bench, hub, change, model):
    server = model(reviews())
    hub.add(*REVIEW)
    event, payload = pull_event(change, "edited")
    hub.send(event, payload | {"changes": {"base": {"ref": {"from": "stacked"}}}})
    while bench.worker.work(["errand"]):
        pass
    bench.relay("source", "disable", "hub")
    bench.drain()
    assert (len(server.decider_requests), hub.writes, bench.hurry()) == (1, [], 0)


def test_another_hosts_token_is_not_sent_to_github(bench, hub):
    remote = Remote(name="own", git="https://127.0.0.1:9/acme/shop.git", token_env="HUB_TOKEN")
    with bench.engine.database.begin() as connection:
        registry.put(connection, registry.Kind.WORKSPACE, "own", Workspace(remote=remote), "me")
    assert "Give --api-url" in bench.relay(*ADD, "--workspace", "own", *FIX, ok=False)


def test_a_failed_review_posts_nothing_and_is_sent_again_only_on_request(bench, hub, change, model):
    server = model({"status": 400}, reviews())
    hub.add(*REVIEW)
    hub.send(*pull_event(change))
    bench.drain()
    bench.drain()
    [asked] = bench.attention()
    assert (hub.writes, len(server.decider_requests)) == ([], 1)
    bench.relay("human", "reply", asked["attention_id"], "--text", "retry")
    bench.drain()
    assert (len(hub.comments_on(1)), bench.attention()) == (1, [])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (FIX, "needs --workspace"),
        ((*FIX, "--workspace", "shop", "--token-env", "T"), "--repo is required"),
        (("--workflow", "W-none"), "There is no workflow"),
        (("--workspace", "shop", "--repo", "a/b", "--token-env", "T", *REVIEW[:2]), "confirmed"),
        (("--workspace", "shop", "--api-url", "http://host", *REVIEW), "--api-url must be"),
    ],
)
def test_a_rule_that_could_never_run_is_refused(bench, hub, flags, words):
    assert words in bench.relay(*ADD, *flags, ok=False)
