"""DBOS on the same Postgres. Each step enqueues the next, and the queue is polled every 5 ms."""

import sys
import threading

from dbos import DBOS, DBOSClient

from tests.benchmarks.peers import finish
from tests.support.things import eventually

QUEUE, STEPS = "steps", 3


def set_up(track, workflow="step", arguments=(1,)):
    """Each form has a schema of its own, so that neither finds the other's rows."""
    url, ready = track.servers.urls["postgres"], track.folder / f"{workflow}.ready"
    track.start_module(__name__, url, ready, schema := f"dbos_{workflow}", label="worker")
    eventually(ready.exists)
    client = DBOSClient(system_database_url=url, dbos_system_schema=schema)
    track.stack.callback(client.destroy)
    return lambda: client.enqueue({"queue_name": QUEUE, "workflow_name": workflow}, *arguments)


@DBOS.workflow(name="step")
def step(number):
    if number < STEPS:
        DBOS.enqueue_workflow(QUEUE, step, number + 1)
    else:
        finish.cross()


@DBOS.workflow(name="steps")
def steps():
    for number in range(1, STEPS + 1):
        inner_step(number)


@DBOS.step()
def inner_step(number):
    if number == STEPS:
        finish.cross()


if __name__ == "__main__":
    place = {"system_database_url": sys.argv[1], "dbos_system_schema": sys.argv[3]}
    DBOS(config={"name": "peer", "run_admin_server": False, **place})
    DBOS.launch()
    DBOS.register_queue(QUEUE, polling_interval_sec=0.005)
    open(sys.argv[2], "w").close()
    threading.Event().wait()
