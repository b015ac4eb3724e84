"""DBOS on the same Postgres. Each step enqueues the next, and the queue is polled every 5 ms."""

import sys
import threading

from dbos import DBOS, DBOSClient

from tests.benchmarks.peers import finish
from tests.support.things import eventually

QUEUE, STEPS = "steps", 3


def set_up(track):
    url, ready = track.servers.urls["postgres"], track.folder / "dbos.ready"
    track.start_module(__name__, url, ready, "worker")
    eventually(ready.exists)
    client = DBOSClient(system_database_url=url)
    track.stack.callback(client.destroy)
    return lambda: client.enqueue({"queue_name": QUEUE, "workflow_name": "step"}, 1)


@DBOS.workflow(name="step")
def step(number):
    if number < STEPS:
        DBOS.enqueue_workflow(QUEUE, step, number + 1)
    else:
        finish.cross()


if __name__ == "__main__":
    DBOS(config={"name": "peer", "system_database_url": sys.argv[1], "run_admin_server": False})
    DBOS.launch()
    DBOS.register_queue(QUEUE, polling_interval_sec=0.005)
    open(sys.argv[2], "w").close()
    threading.Event().wait()
