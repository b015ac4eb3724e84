"""A real `relay watch serve`, and things for it to show."""

import http.client
import json
import subprocess
from contextlib import closing, contextmanager

from relay.engine.commits import Change, commit
from relay.store import events
from tests.support.machine import RELAY
from tests.support.things import PATH

HOSTILE = "<img src=x onerror=document.title=1><script>document.title=1</script>"


@contextmanager
def serving(bench, *flags, command=("watch", "serve"), **variables):
    """Yields the port. It runs in the project, whose modules it must not import."""
    with subprocess.Popen(
        [RELAY, *command, "--port", "0", "--json", *flags],
        env={"PATH": PATH, **bench.settings.variables(), **variables},
        cwd=bench.project,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            yield json.loads(process.stdout.readline())["address"]["port"]
        finally:
            process.terminate()
    assert process.returncode == 0


@contextmanager
def request(port, path, headers=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path, headers=headers or {})
        with connection.getresponse() as response:
            yield response


def get(port, path):
    with request(port, path) as response:
        assert response.status == 200
        return response.read().decode()


def note(connection, run_id, *texts):
    """Store trace events, as their writer would."""
    entries = [
        events.Entry("executor.progress", "trace", "test", text, {"kind": "output", "text": text})
        for text in texts
    ]
    commit(connection, [Change(run_id, events=entries)])
