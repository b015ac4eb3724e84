"""Uses release 135ce9a, then saves what it stored and what it shows. Start it with generate.sh.

The imports are that release's modules, not today's. Jobs run in this process, one at a time, so
that work can be stopped at an exact point.
"""

# Ruff would sort these by where the modules are today.
# isort: skip_file
import json
import os
import re
import subprocess
import tarfile
import threading
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

import relay
from relay.cli.main import relay as command_line
from relay.errors import RelayError
from relay.executors.registry import EXECUTORS
from relay.hold import Hold
from relay.machines import conversation, events
from relay.settings import Settings
from relay.store import database
from relay.subjects import KINDS
from relay.triggers.github import delivery
from relay.workspace import apply
from tests.support import github, watch
from tests.support.bench import Bench
from tests.support.model_server import ModelServer, decides, finding, reviews
from tests.support.scripts import CODEX_SAYS
from tests.support.servers import Servers
from tests.support.things import CODEX, KEY, commit, contract, node, repository, write

HERE, ROOT = Path(__file__).parent, Path("/srv/relay-fixture")
PROJECT = ROOT / "project"
PAID = ("--transport", "responses", "--api-confirmed")
SPILLS = "After the release.\n" * 850  # too long for an event's row, so it becomes an artifact
GATE = ("--reviewer", "responses", "--api-confirmed")


class Died(BaseException):
    """Ends a job as a dead worker does: it stays claimed, and nothing is reported."""


class Scenario(Bench):
    def __init__(self, settings, model, hub):
        super().__init__(settings, PROJECT)
        self.executors = self.worker.executors = EXECUTORS
        self.model, self.hub, self.names = model, hub, {}

    def do(self, owner=None, *kinds):
        """Run the due jobs of one owner or of all, of these kinds or of any."""
        while self.announce() and self.worker.work(kinds or KINDS, owner):
            pass

    def start(self, name, *flags, command=None, decider="rules", **fields):
        """Submit W-<name>, which by default writes its name to <name>.txt."""
        command = command or f"echo {name} > {name}.txt"
        task = node(name, command, check=fields.pop("check", f"test -s {name}.txt"), **fields)
        return self.start_file(task["task"], *flags, decider=decider)

    def start_file(self, document, *flags, decider="rules"):
        file = write(ROOT, {"task.json": json.dumps(document)}) / "task.json"
        self.announce()
        with patch.dict(os.environ, RELAY_DECIDER=decider):
            return self.json("run", file, *flags, "--detach")["workflow"]["run_id"]

    def start_graph(self, name):
        first, second = f"{name}-1", f"{name}-2"
        nodes = [
            node(first, f"echo one > {first}.txt"),
            node(second, f"cat {first}.txt {first}.txt > {second}.txt", first),
        ]
        return self.start_file(
            {"id": name, "nodes": nodes, "validation": [f"test -s {second}.txt"]}
        )

    def converse(self, name, *args):
        """Queue a review or a chat. Returns its conversation."""
        self.announce()
        run = self.json(*args, "--detach")
        self.names[name] = run["runId"]
        return run["conversationId"]

    def says(self, *unstreamed, agent=()):
        self.model.decisions, self.model.decider_requests = unstreamed, []
        self.model.script, self.model.requests = agent, []

    def webhook(self, delivery_id, event, payload):
        delivery.accept(self.engine, "hub", delivery_id, event, json.dumps(payload).encode())


@contextmanager
def dying_after(kind, condition=lambda event: True):
    report = Hold.report

    def report_and_die(hold, event, key=None):
        report(hold, event, key)
        if isinstance(event, kind) and condition(event):
            raise Died

    with patch.object(Hold, "report", report_and_die), suppress(Died):
        yield
        raise AssertionError(f"No {kind.__name__} was reported.")


def pruned(s):
    s.do(s.start("pruned"))
    s.says(reviews())
    s.do(talk := s.converse("pruned", "review", "pay.py", *PAID))
    s.relay("conversation", "close", talk)
    s.relay("prune", "--older-than", "0s")


def ended_workflows(s):
    s.start("applied", result_contract="docs/agent-results/applied.json")
    s.start("patch", "--deliver", "patch")
    s.start("branch", "--deliver", "branch", "--grant", "git_commit")
    s.says(reviews())
    s.start("reviewed", *GATE)
    s.start_graph("graph")
    s.relay("workflow", "cancel", s.start("cancelled"), "--reason", "Not needed.")
    s.run_id = s.start("failed", "--max-attempts", "2", check="echo broken; false")
    s.do()
    s.reply("reject")
    s.do()


def ended_runs(s):
    s.says(reviews(finding()))
    s.do(talk := s.converse("closed", "review", "pay.py", *PAID))
    s.relay("conversation", "close", talk)
    s.says({"text": "It subtracts."})
    s.do(s.converse("chat", "chat", "What does it do?", "--file", "pay.py", *PAID))
    s.says({"status": 401})
    s.do(s.converse("failed", "review", "pay.py", *PAID))
    s.says({"hang_up": True})
    s.do(s.converse("needs-user", "review", "pay.py", *PAID))
    s.converse("cancelled", "review", "pay.py", *PAID)
    s.relay("conversation", "cancel", s.names["cancelled"])


def keyed(s):
    """Returns the requests that must start nothing when they are made again."""
    options = {"command": "echo keyed > keyed.txt", "check": ["true"], "idempotency_key": "once"}
    s.says(decides("COMPLETE"))
    s.announce()
    s.do(run_id := s.client.delegate("Write it once.", PROJECT, relay.Options(**options)))
    s.says(reviews())
    review = ("review", "pay.py", *PAID, "--idempotency-key", "once")
    s.converse("keyed", *review)
    s.do()
    pause = ("workflow", "pause", s.start("keyed-pause"), "--idempotency-key", "once")
    s.relay(*pause)
    s.relay("workflow", "resume", "W-keyed-pause")
    s.do()
    scan = ("source", "scan-file", str(ROOT / "inbox.json"))
    return {
        "delegated": [{"task": "Write it once.", "options": options, "run_id": run_id}],
        "commands": [
            {"argv": [*review, "--detach"], "shows": {"runId": s.names["keyed"]}},
            {"argv": pause, "shows": {"workflow": {"state": "COMPLETED"}}},
            {"argv": scan, "shows": {"status": "unchanged"}},
        ],
    }


def triggers(s):
    def task(name):
        return ("Write it.", "--command", f"echo {name} >> {name}.txt", "--check", "true")

    origin, watched = ROOT / "origin", repository(ROOT / "watched", {"a.txt": "a\n"})
    s.relay("workspace", "add", "shop", "--git", origin, "--ref", "main")
    s.relay("schedule", "add", "off", *task("off"), "--cron", "30 2 * * *", "--tz", "Europe/Paris")
    s.relay("schedule", "add", "mirror", *task("mirror"), "--workspace", "shop", "--every", "1d")
    for name in ("off", "mirror"):
        s.relay("schedule", "disable", name)
    s.relay("schedule", "run", "mirror")
    write(ROOT, {"inbox.json": json.dumps(node("inbox", "echo inbox >> inbox.txt")["task"])})
    s.relay("source", "add-file", "inbox", ROOT / "inbox.json")
    s.relay("source", "add-git", "commits", watched, *task("commits"))
    s.relay("source", "add-git", "off", watched, *task("off"))
    s.relay("source", "disable", "off")
    hub = ("--secret-env", "HOOK_SECRET", "--token-env", "HUB_TOKEN", "--api-url", s.hub.url)
    rule = ("--workspace", "shop", "--repo", "acme/shop", "--grant", "git_commit")
    s.relay("source", "add-github", "hub", *task("fix"), *hub, *rule, "--grant", "git_push")
    s.webhook("fixed", *github.ci_failure(commit(origin, {"a.txt": "first\n"})))
    s.drain()
    assert len(s.hub.pulls) == 1


def waiting_workflows(s):
    s.relay("workflow", "pause", s.start("paused"), "--reason", SPILLS)
    s.do(s.start("criteria", "--accept", "It reads well."))
    s.do(s.start("approval", "--needs", "network"))
    s.says(decides("WAIT", "CI has not finished."))
    s.do(s.start("wait", decider="openai"))
    s.says(decides("ASK_HUMAN", "Which name should the file keep?"))
    s.do(s.start("question", decider="openai"))
    s.says(
        agent=[CODEX_SAYS.runs("echo half > agent.txt"), CODEX_SAYS.asks("curl -s file:///nowhere")]
    )
    scope = {"allowed_changes": ["agent.txt"]}
    task = contract(id="agent", validation=["grep rest agent.txt"], delegated_scope=scope, **scope)
    s.do(s.start_file(task, "--executor", "codex"))

    s.relay("notify", "add", "journal", "--file", ROOT / "notices.jsonl")
    s.relay("notify", "add", "console", "--console", "--on", "failed")
    s.relay("notify", "add", "phone", "--url-env", "PHONE_URL", "--on", "cancelled")
    s.do(blocked := s.start("blocked"), "attempt", "verify", "decide")
    write(PROJECT, {"blocked.txt": "Written by hand.\n"})
    s.do(blocked)
    s.do()  # sends its notice
    s.start("capability", "--needs", "gpu")
    s.sweep_until(lambda: s.workflows()["W-capability"] == "WAITING_FOR_CAPABILITY")


def work_in_flight(s):
    s.webhook("fixing", *github.ci_failure(commit(ROOT / "origin", {"a.txt": "second\n"})))
    for _ in range(2):  # the delivery, then the errand that it orders
        for (owner,) in s.sql("SELECT owner FROM jobs WHERE owner !~ '^(W-|notice|source)'"):
            s.do(owner)
    s.webhook("unread", "ping", {"zen": "Keep it simple."})

    s.do(s.start("notice-pending"))
    s.start("queued")
    s.do(s.start("to-verify"), "attempt")
    s.do(s.start("to-decide"), "attempt", "verify")
    s.do(s.start("to-deliver"), "attempt", "verify", "decide")
    s.do(s.start("to-review", *GATE))
    with dying_after(events.ExecutorStarted):
        s.do(s.start("lost-attempt"))
    with dying_after(events.VerificationStarted):
        s.do(s.start("lost-verify"))
    with dying_after(events.DecisionRequested):
        s.do(s.start("lost-decide", decider="openai"))
    graph = s.start_graph("half-graph")
    s.do(graph)
    s.do(s.client.workflow(graph)["nodes"][0]["run_id"])
    s.do(graph)

    s.says(agent=[reviews(finding())])
    s.do(talk := s.converse("agent", "review", "pay.py", "--transport", "codex"))
    for name in ("follow-up", "behind-follow-up"):
        s.converse(name, "review", "pay.py", "--conversation", talk, "--question", "And now?")
    s.says({**reviews(), "pending": threading.Event()})
    with dying_after(conversation.RunMarked, lambda event: event.mark.accepted):
        s.do(s.converse("accepted", "review", "pay.py", *PAID))
    with dying_after(conversation.RunMarked):
        s.do(s.converse("in-doubt", "review", "pay.py", *PAID))

    half_delivered(s)
    commit(ROOT / "watched", {"a.txt": "b\n"})
    with patch.object(database, "now", lambda _: datetime.now(UTC) - timedelta(days=1001)):
        task = ("Write it.", "--command", "echo overdue >> overdue.txt", "--check", "true")
        s.relay("schedule", "add", "overdue", *task, "--every", "1000d")


def half_delivered(s):
    """One of two files is written, and then edited. Only the journal shows it was delivered."""
    put = apply._put

    def put_first(store, root, path, entry):
        if path != "half-1.txt":
            raise Died
        put(store, root, path, entry)

    with patch.object(apply, "_put", put_first), suppress(Died):
        s.do(s.start("half", command="echo half | tee half-1.txt half-2.txt", check="true"))
    assert (PROJECT / "half-1.txt").exists()
    write(PROJECT, {"half-1.txt": "Edited after the crash.\n"})


def shown_by(*argv):
    result = CliRunner().invoke(command_line, [*argv, "--json"])
    if isinstance(result.exception, RelayError):
        return {"argv": argv, "code": 1, "shows": {"errorCode": result.exception.code}}
    return {"argv": argv, "code": result.exit_code, "shows": json.loads(result.stdout)}


def views(s):
    """Each is a command's JSON, a route's reply, or both."""

    def served(path):
        with watch.request(port, path) as response:
            body, is_json = response.read(), "json" in response.headers["content-type"]
            shows = json.loads(body) if is_json else body.decode()
            return {"route": path, "status": response.status, "shows": shows}

    status, fleet = shown_by("status", "--limit", "100"), shown_by("runner", "list")
    del status["shows"]["database"], fleet["shows"]["runners"][0]["seen_at"]  # the test's own
    yield from (status, fleet, shown_by("runtime", "attention"))
    yield from (shown_by(kind, "list") for kind in ("schedule", "source", "workspace", "notify"))
    for (owner,) in s.sql("SELECT id FROM errands UNION SELECT id FROM conversations ORDER BY 1"):
        yield shown_by("runtime", "events", "--workflow", owner)
    for (reference,) in s.sql(
        "SELECT payload->>'artifact_ref' FROM events WHERE payload ? 'preview' LIMIT 1"
    ):
        yield shown_by("runtime", "artifact", reference)
    yield from (shown_by("diff", run_id) for run_id in ("W-patch", "W-graph", "W-pruned"))
    with watch.serving(s) as port:
        yield from map(served, ("/workflows", "/workflows?limit=2", "/attention", "/runs"))
        for run_id in s.workflows():
            command, route = shown_by("watch", run_id), served(f"/workflows/{run_id}")
            assert command["shows"] == route["shows"]
            yield command | route
            yield served(f"/workflows/{run_id}/events?limit=1")
            yield served(f"/workflows/{run_id}/artifacts")
        for (run_id,) in s.sql("SELECT id FROM runs ORDER BY created_at"):
            yield from (shown_by("conversation", "show", run_id), served(f"/runs/{run_id}"))
        small = "SELECT owner, sha256 FROM artifacts WHERE length(data) < 4000 ORDER BY 1, 2"
        yield from (served(f"/artifacts/{owner}/{sha256}") for owner, sha256 in s.sql(small))


def audits(s):
    ended = "SELECT run_id FROM workflows WHERE receipt IS NOT NULL"
    ended += " UNION SELECT id FROM runs WHERE completed_at IS NOT NULL ORDER BY 1"
    return [shown_by("verify", run_id) for (run_id,) in s.sql(ended)]


def save_dump(url):
    """Without comments, session settings and psql's commands, which differ between versions."""
    argv = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    noise = (
        r"^(--\n-- .*\n--|SET \w+ = .*;|SELECT pg_catalog.set_config.*|-- Dumped .*|\\\w+ \w+)\n+"
    )
    dump = subprocess.check_output(argv, text=True)
    (HERE / "dump.sql").write_text(re.sub(noise, "", dump, flags=re.MULTILINE).strip() + "\n")


def save_files():
    def kept(entry):
        entry.uname = entry.gname = ""
        left_out = r"home/(cache|stack)|.*/\.git/hooks|.*\.lock|task\.json"
        return None if re.fullmatch(left_out, entry.name) else entry

    with tarfile.open(HERE / "files.tar.gz", "w:gz") as archive:
        for path in sorted(ROOT.iterdir()):
            archive.add(path, path.name, filter=kept)


def save_lines(name, documents):
    (HERE / name).write_text("".join(json.dumps(document) + "\n" for document in documents))


def main():
    (ROOT / "user").mkdir(parents=True)
    os.chdir(repository(PROJECT, {"pay.py": "def add(a, b):\n    return a - b\n"}))
    with (
        Servers(Path("/srv/servers")) as servers,
        ModelServer() as model,
        closing(github.GitHub(repository(ROOT / "origin", {"a.txt": "a\n"}))) as hub,
    ):
        os.environ.update(
            servers.variables | github.VARIABLES,
            RELAY_HOME=str(ROOT / "home"),
            RELAY_CODEX_BIN=CODEX,
            RELAY_LEASE_SECONDS="2",
            OPENAI_API_KEY=KEY,
            PHONE_URL=model.url.replace("http", "json"),
            OPENAI_BASE_URL=f"{model.url}/v1",
        )
        with closing(Scenario(Settings.load(), model, hub)) as s:
            os.environ["RELAY_DECIDER"] = "rules"
            s.relay("runtime", "init")
            for part in (pruned, ended_workflows, ended_runs, triggers):
                part(s)
            repeats = keyed(s)
            waiting_workflows(s)
            work_in_flight(s)
            s.sql("UPDATE runners SET seen_at = now() - interval '1 hour'")
            save_dump(servers.urls["postgres"])
            save_files()
            save_lines("views.jsonl", views(s))
            save_lines("audits.jsonl", audits(s))
            facts = {"model": model.url, "github": hub.url, "runs": s.names, "repeats": repeats}
            (HERE / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")


if __name__ == "__main__":
    main()
