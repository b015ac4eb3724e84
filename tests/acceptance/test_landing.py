"""Ten tasks at once on one repository: the real Codex under real workers, on a scripted model."""

import json
import re
import subprocess
import threading

from tests.support.machine import with_model
from tests.support.model_server import ModelServer, claims, runs
from tests.support.things import repository

FILES = {
    "lib.sh": "greet() { echo hi; }\n",
    "use_a.sh": ". ./lib.sh; greet\n",
    "list.txt": "start\n",
    "counter": "0\n",
    "relay.toml": 'checks = ["for f in use_*.sh; do sh -e $f || exit 1; done"]\n',
}
RENAME = "sed -i s/greet/welcome/ *.sh"
ADD_ONE = "n=$(grep -m1 '^[0-9]' counter); echo $((n + 1)) > counter"
KEEP_BOTH = "sed -i '/^[<=>]\\{7\\}/d' list.txt"
# What each agent does first, and what it does if the work comes back.
TASKS = {
    "rename": (RENAME, RENAME),
    **{f"caller{n}": (f"echo '. ./lib.sh; greet' > use_{n}.sh", RENAME) for n in range(2)},
    **{f"line{n}": (f"echo line{n} >> list.txt", KEEP_BOTH) for n in range(3)},
    **{f"count{n}": (ADD_ONE, ADD_ONE) for n in range(3)},
    "file": ("touch file", ":"),
}


class Agents(ModelServer):
    """Answers each conversation by its own task, and none until all tasks have their snapshots."""

    def __init__(self):
        super().__init__()
        self.all_started = threading.Event()

    def next_step(self, request):
        items = request["body"]["input"]
        if "output" in items[-1]:
            return claims()
        first, again = TASKS[re.search(r"Do (\w+) now", json.dumps(items))[1]]
        is_back = any("output" in item for item in items)
        return runs(again if is_back else first) | {"gate": self.all_started}


def test_ten_tasks_started_together_end_in_a_tree_that_passes(machine, tmp_path):
    project = repository(tmp_path / "busy", FILES)
    with Agents() as server:
        here = {"cwd": project, "env": with_model(server)}
        started = [machine.json("run", f"Do {name} now.", "--detach", **here) for name in TASKS]
        server.all_started.set()
        views = [
            machine.json("watch", s["workflow"]["run_id"], "--follow", **here) for s in started
        ]

    assert [view["workflow"]["state"] for view in views] == ["COMPLETED"] * 10
    assert all(v["receipt"]["delivered_tree"] == v["receipt"]["verified_tree"] for v in views)
    assert all(len({attempt["session_id"] for attempt in v["attempts"]}) == 1 for v in views)
    assert (project / "counter").read_text() == "3\n"
    lines = (project / "list.txt").read_text().split()
    assert sorted(lines) == ["line0", "line1", "line2", "start"]
    for script in ("use_a.sh", "use_0.sh", "use_1.sh"):
        subprocess.run(["sh", "-e", script], cwd=project, check=True)
    assert "welcome" in (project / "lib.sh").read_text()
    assert (project / "file").exists()
