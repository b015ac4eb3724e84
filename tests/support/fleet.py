"""A hub with no runner of its own, and runner processes that each have a machine to themselves."""

import json
import subprocess
import sys

from relay.contracts.spec import Options
from relay.engine import runners
from tests.support.machine import RELAY, Machine
from tests.support.things import eventually

# Covers a folder with an empty one that only this process sees, and makes its HOME anew.
APART = 'mount -t tmpfs none "$0" && mkdir -p "$HOME" && exec "$@"'


class Runner(subprocess.Popen):
    def __init__(self, argv, variables, log):
        self.log = log
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            super().__init__(argv, cwd="/", env=variables, **streams)

    def said(self):
        return self.log.read_text()

    def records(self):
        return [json.loads(line) for line in self.said().splitlines()]


class Fleet:
    def __init__(self, hub, client, folder):
        self.hub, self.client, self.folder, self.started = hub, client, folder, []
        known = client.settings.variables()
        self.urls = {name: known[name] for name in ("RELAY_DATABASE_URL", "RELAY_REDIS_URL")}

    def close(self):
        for runner in self.started:
            runner.kill()
            runner.wait()
            print(runner.said())
        with self.client.database.begin() as connection:
            connection.exec_driver_sql("DELETE FROM runners; DELETE FROM jobs")

    def machine(self, **variables):
        folder = self.folder / f"machine-{len(list(self.folder.glob('machine-*')))}"
        lease = {"RELAY_LEASE_SECONDS": self.hub.variables["RELAY_LEASE_SECONDS"]}
        return Machine(folder, **{**self.urls, **lease, **variables})

    def start(self, *flags, on):
        """`relay runner start`, as a user types it."""
        return self._spawn([RELAY, "runner", "start", *flags], on.variables)

    def runner(self, name, prefix=(), **variables):
        """What that command turns into, which spares a second. It sees no other's files."""
        machine = self.machine(RELAY_RUNNER_NAME=name, RELAY_LOG_FORMAT="json", **variables)
        apart = ["unshare", "-Urm", "sh", "-c", APART, str(self.folder)]
        argv = [*prefix, *apart, sys.executable, "-P", "-m", "relay_tasks", "runner"]
        return self._spawn(argv, machine.variables)

    def members(self):
        with self.client.database.begin() as connection:
            found = runners.fleet(connection, self.client.settings.lease_seconds)
        return {member.runner.name: member for member in found}

    def await_states(self, **states):
        eventually(
            lambda: states.items() <= {n: m.state for n, m in self.members().items()}.items()
        )

    def submit(self, project, **options):
        options = Options(**{"check": ["true"], "deliver": "patch", **options})
        return self.client.delegate("Do the work.", project, options)

    def completed(self, run_id):
        """The workflow's view, once it has completed with one result for each attempt."""

        def rests():
            status = self.client.wait(run_id, 1).status
            return not status.working and status != "WAITING_FOR_CAPABILITY"

        eventually(rests, 120)
        view = self.client.workflow(run_id, 10_000)
        view["types"] = [event["type"] for event in view["events"]]
        assert view["workflow"]["state"] == "COMPLETED", view["attention"]
        assert view["types"].count("executor.completed") == len(view["attempts"])
        return view

    def _spawn(self, argv, variables):
        self.started.append(Runner(argv, variables, self.folder / f"{len(self.started)}.log"))
        return self.started[-1]
