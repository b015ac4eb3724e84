"""The dashboard that the local stack serves, and `relay watch serve` beside it."""

import json
import re
import socket
from urllib.parse import urlsplit

from tests.support.watch import get


def test_the_stack_serves_the_link_that_it_prints_once_someone_looks(new_machine, project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = taken.getsockname()[1]
        machine = new_machine(RELAY_WATCH_PORT=str(busy))
        shown = machine.relay("run", "Look", "--command", "true", "--check", "true", cwd=project)
        assert "Choose another" in machine.relay("watch", "serve", code=1).stderr
    link = urlsplit(re.search(r"http://127\S+", shown.stdout)[0])
    assert link.port != busy
    assert machine.pid_of("relay_web") is None
    assert "Receipt" in get(link.port, link.path)
    assert machine.json("status")["dashboard"] == f"http://{link.netloc}/"

    with machine.start("watch", "serve", "--port", link.port, "--json") as second:
        address = json.loads(second.stdout.readline())
        second.terminate()
    assert address == {"address": {"address": "127.0.0.1", "port": link.port}}
    for flags, fix in {"--host=0.0.0.0": "--allow-remote", "--allow-remote": "_TOKEN"}.items():
        assert fix in machine.relay("watch", "serve", flags, code=1).stderr
