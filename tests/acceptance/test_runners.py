"""Runner processes that share nothing but Postgres and Redis."""

import json
import os
import re
import signal
from contextlib import ExitStack

import pytest

from relay.base.settings import Settings
from relay.client import Client
from relay.engine.retries import MAX_CRASHES, SUSPECT_AFTER
from relay.reviews.intake import Ask
from relay.store import artifacts
from relay.workflows import store as workflow_store
from tests.support import cable
from tests.support.fleet import Fleet
from tests.support.gate import gate_in
from tests.support.machine import Machine, with_claude, with_model
from tests.support.model_server import ModelServer, claims, claude_reviews, reviews, runs
from tests.support.scripts import CLAUDE_SAYS, SAYS
from tests.support.things import KEY, PATH, eventually, processes_with, write

APPEND = "echo added >> notes.txt"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("hub"), RELAY_LEASE_SECONDS="3")
    machine.relay("up", "--no-runner")
    yield machine
    machine.relay("down")


@pytest.fixture
def fleet(hub, tmp_path):
    with Client.connect(Settings.load({**hub.variables, "RELAY_DECIDER": "rules"})) as client:
        made = Fleet(hub, client, tmp_path)
        yield made
        made.close()


@pytest.fixture
def gate(project):
    with gate_in(project) as made:
        made.command = f"{APPEND}; {made.wait}"
        yield made


def test_sessions_of_tasks_and_reviews_go_on_at_another_runner(fleet, project, gate):
    wrong, mend = "echo almost > value.txt", "sed -i s/almost/new/ value.txt"
    scripts = {
        "codex": [reviews(), runs(wrong), claims(), runs(mend), claims(), {"text": "Sure."}],
        "claude": [
            *(claude_reviews(), CLAUDE_SAYS.runs(wrong), CLAUDE_SAYS.claims()),
            *(CLAUDE_SAYS.runs(mend), CLAUDE_SAYS.claims(), {"text": "Sure."}),
        ],
    }

    def ask(text, **more):
        run = broker.submit(Ask(text=text, workspace_root=project, **more))
        run = eventually(lambda: (now := broker.get(run.id)).status.final and now)
        assert run.status == "completed", run
        return run

    with ExitStack() as stack:
        servers = {name: stack.enter_context(ModelServer(s)) for name, s in scripts.items()}
        keys = {**with_model(servers["codex"]), **with_claude(servers["claude"])}
        laptop = Settings.load(fleet.machine(**keys).variables)
        broker = stack.enter_context(Client.connect(laptop)).reviews
        first = fleet.runner("first", **keys)
        fleet.await_states(first="ready")
        asked = {name: ask("Too old?", files=["value.txt"], transport=name) for name in scripts}
        check = f"{gate.wait}; grep -x new value.txt"
        run_ids = {name: fleet.submit(project, executor=name, check=[check]) for name in scripts}
        gate.await_arrivals(2)
        first.kill()
        gate.open.set()
        second = fleet.runner("second", **keys)

        for name, server in servers.items():
            one, two = fleet.completed(run_ids[name])["attempts"]
            assert [(a["runner"], a["verified"]) for a in (one, two)] == [
                ("first", "FAIL"),
                ("second", "PASS"),
            ]
            assert one["session_id"] == two["session_id"] is not None
            assert wrong in json.dumps(server.requests[-1]["body"])

            again = ask("Sure?", kind="chat", conversation_id=asked[name].conversation_id)
            assert again.result_text == "Sure."
            assert "Too old?" in json.dumps(server.requests[-1]["body"])
    ids = {(r.get("workflow"), r.get("attempt")) for r in second.records() if "job" in r}
    assert (run_ids[name], two["attempt_id"]) in ids
    assert KEY not in second.said()


def test_agents_go_on_mid_turn_at_another_runner_after_a_kill_and_after_a_stop(
    fleet, project, gate
):
    def script(says):
        steps = (f"echo {word} >> notes.txt; {gate.wait} # step {word}" for word in ("one", "two"))
        return [*map(says.awaits, steps), says.claims()]

    def is_saved(run_id):
        with fleet.client.database.begin() as connection:
            saved = workflow_store.load(connection, run_id).state.last.checkpoint
            if saved and saved.work.changed and saved.session:
                return b"step one" in artifacts.get(connection, saved.session.file, private=True)
        return False

    with ExitStack() as stack:
        servers = {name: stack.enter_context(ModelServer(script(s))) for name, s in SAYS.items()}
        keys = {**with_model(servers["codex"]), **with_claude(servers["claude"])}
        killed = fleet.runner("killed", RELAY_CHECKPOINT_SECONDS="0.2", **keys)
        run_ids = {name: fleet.submit(project, executor=name) for name in SAYS}
        gate.await_arrivals(2)
        eventually(lambda: all(map(is_saved, run_ids.values())))
        killed.kill()
        stopped = fleet.runner("stopped", RELAY_DRAIN_SECONDS="0", **keys)
        gate.await_arrivals(4)
        stopped.terminate()
        fleet.runner("last", **keys)
        assert stopped.wait() == 0

        for name, server in servers.items():
            view = fleet.completed(run_ids[name])
            assert [attempt["runner"] for attempt in view["attempts"]] == ["last"]
            assert view["types"].count("executor.continued") == 2
            assert b" notes\n+one\n+two\n" in fleet.client.patch(run_ids[name])
            assert "step one" in json.dumps(server.requests[-1]["body"])


def test_a_runner_uses_its_own_users_setup_and_its_logs_are_read_anywhere(
    fleet, project, tmp_path_factory
):
    own = {"config.toml": 'model = "gpt-5.5"', "AGENTS.md": "The runner's rule."}
    codex_home = write(tmp_path_factory.mktemp("codex"), own)
    write(project, {".gitignore": "*.local.md", "CLAUDE.local.md": "The submitter's rule."})
    with ModelServer([runs("seq 3000"), claims()]) as server:
        fleet.runner("far", CODEX_HOME=str(codex_home), **with_model(server))
        run_id = fleet.submit(project, executor="codex", effort="xhigh", check=["seq 9000"])
        fleet.completed(run_id)
    body = server.requests[0]["body"]
    assert (body["model"], body["reasoning"]["effort"]) == ("gpt-5.5", "xhigh")
    assert re.findall(r"The (\w+)'s rule", json.dumps(body)) == ["runner"]
    agent, check = fleet.hub.json("logs", run_id)["logs"]
    assert "\n2999\n3000\n" in agent["text"]
    assert check["text"].split() == [str(number) for number in range(1, 9001)]


def test_field_case_17_a_killed_and_a_frozen_runner_cost_a_retry_each(fleet, project, gate):
    killed, frozen = (fleet.runner(name, RELAY_SLOTS="1") for name in ("killed", "frozen"))
    run_ids = [fleet.submit(project, command=gate.command) for _ in range(2)]
    gate.await_arrivals(2)
    killed.kill()
    frozen.send_signal(signal.SIGSTOP)
    gate.open.set()  # the frozen runner's command ends, and its result waits for the thaw
    fleet.runner("spare")
    views = [fleet.completed(run_id) for run_id in run_ids]
    for view in views:
        assert [attempt["runner"] for attempt in view["attempts"]] == ["spare"]
        assert view["types"].count("job.lost") == 1

    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: "The attempt job was given up" in frozen.said())
    assert [fleet.completed(run_id) for run_id in run_ids] == views
    fleet.await_states(killed="gone", frozen="ready")


def test_a_job_that_kills_its_runner_is_parked_and_its_neighbours_complete(
    fleet, project, gate, tmp_path_factory
):
    def has_crashed(run_id, times):
        """Skip ahead, since each crash costs the start of a runner."""
        counts = json.dumps({"losses": times, "crashes": times})
        skip = "UPDATE workflows SET state = state || %s::jsonb WHERE run_id = %s"
        with fleet.client.database.begin() as connection:
            connection.exec_driver_sql(skip, (counts, run_id))

    def state(run_id):
        return fleet.client.engine.load(run_id).state

    pid_file = tmp_path_factory.mktemp("runner") / "pid"
    kills = f"until [ -s {pid_file} ]; do sleep 0.05; done; kill -9 $(cat {pid_file})"
    killer = fleet.submit(project, command=kills, sandbox=False)
    neighbours = [fleet.submit(project, command=gate.command) for _ in range(2)]
    for run_id in (killer, *neighbours):
        has_crashed(run_id, SUSPECT_AFTER - 1)

    def is_killed(runner):
        pid_file.write_text(str(runner.pid))
        code = runner.wait(120)
        pid_file.unlink()
        return code == -signal.SIGKILL

    shared = fleet.runner("first")
    gate.await_arrivals(2)
    assert is_killed(shared)
    eventually(lambda: all(state(each).crashes == SUSPECT_AFTER for each in (killer, *neighbours)))

    has_crashed(killer, MAX_CRASHES - 1)
    gate.open.set()
    assert is_killed(fleet.runner("second"))
    eventually(lambda: state(killer).status == "WAITING_FOR_HUMAN")
    assert "The attempt job probably kills its worker" in state(killer).attention.message
    fleet.runner("third")
    for run_id in neighbours:
        fleet.completed(run_id)


def test_field_case_19_a_queue_outlives_redis_and_a_deaf_runner_shows(fleet, project, gate):
    fleet.runner("able", RELAY_SLOTS="2")
    fleet.runner("deaf", RELAY_REDIS_URL=fleet.urls["RELAY_REDIS_URL"] + "?db=1")
    run_ids = [fleet.submit(project, command=gate.command) for _ in range(20)]
    gate.await_arrivals(2)
    fleet.await_states(able="ready", deaf="unhealthy")
    assert fleet.members()["able"].slots_in_use == 2

    os.kill(fleet.hub.pid_of("-server "), signal.SIGKILL)
    gate.open.set()
    for run_id in run_ids:
        assert "job.lost" not in fleet.completed(run_id)["types"]
    assert len(gate.arrivals) == 20


def test_a_runner_is_started_listed_and_drained(fleet, project, gate):
    hub, laptop = fleet.hub, fleet.machine()
    task = ("run", "Add a line", "--command", gate.command, "--check", "true", "--needs", "gpu")
    waiting = laptop.json(*task, cwd=project, code=3)
    assert waiting["attention"][0]["type"] == "CAPABILITY"

    runner = fleet.start("--name", "big", "--slots", "2", "--capability", "gpu", on=hub)
    gate.await_arrivals(1)
    twin = fleet.runner("big")
    assert twin.wait() == 1
    assert "A runner named big is already up" in twin.said()

    heir = fleet.runner("heir", RELAY_CAPABILITIES="gpu")
    runner.terminate()
    fleet.await_states(big="draining", heir="ready")
    big, _ = laptop.json("runner", "list")["runners"]
    assert (big["state"], big["slots"], big["slots_in_use"]) == ("draining", 2, 1)
    assert "gpu" in big["capabilities"]

    gate.open.set()
    assert runner.wait() == 0
    assert "big" not in fleet.members()
    view = laptop.json("watch", waiting["workflow"]["run_id"], "--follow")
    assert [attempt["runner"] for attempt in view["attempts"]] == ["big"]
    assert "verify job started" in heir.said()
    assert (project / "notes.txt").read_text() == "notes\nadded\n"

    gate.open.clear()
    run_id = fleet.submit(project, command=gate.command)
    gate.await_arrivals(2)
    heir.terminate()
    fleet.await_states(heir="draining")
    heir.terminate()
    assert heir.wait() == 0
    types = [event["type"] for event in fleet.client.recent_events(run_id, 100)]
    assert ("job.released" in types, "job.lost" in types) == (True, False)


def test_a_runner_that_is_cut_off_stops_its_agent(fleet, project, marker, tmp_path_factory):
    if reason := cable.obstacle():
        pytest.skip(reason)

    def path_with(work):
        folder = write(tmp_path_factory.mktemp("tools"), {"bin/work": f"#!/bin/sh\n{work}\n"})
        (folder / "bin/work").chmod(0o755)
        return f"{folder}/bin:{PATH}"

    with cable.cable_to(fleet.hub) as link:
        far = fleet.runner(
            "far",
            link.prefix,
            PATH=path_with(f"sleep {marker}"),
            **link.urls,
            RELAY_LEASE_SECONDS="2",
        )
        run_id = fleet.submit(project, command="work", deliver="apply")
        eventually(lambda: processes_with(marker))
        link.pull()
        fleet.runner("near", PATH=path_with(APPEND))
        eventually(lambda: not processes_with(marker))
        assert far.poll() is None
        assert [attempt["runner"] for attempt in fleet.completed(run_id)["attempts"]] == ["near"]
    assert (project / "notes.txt").read_text() == "notes\nadded\n"
