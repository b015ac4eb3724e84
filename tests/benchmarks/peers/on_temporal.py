"""Temporal's dev server, on a SQLite file that is synced on every commit."""

import asyncio
import itertools
import os
import socket
import sys
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.benchmarks.peers import finish
from tests.support.things import eventually

QUEUE, STEPS = "steps", 3
TUNING = (
    *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
    *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"),
    *("--dynamic-config-value", "matching.numTaskqueueReadPartitions=1"),
    *("--dynamic-config-value", "matching.numTaskqueueWritePartitions=1"),
)


def set_up(track):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    place = ("--ip", "127.0.0.1", "--port", str(port), "--db-filename", track.folder / "history")
    track.start(
        os.environ["TEMPORAL"], "server", "start-dev", *place, *TUNING, "--headless", label="server"
    )
    loop, numbers = track.stack.enter_context(asyncio.Runner()), itertools.count()

    def connect():
        with suppress(RuntimeError):
            return loop.run(Client.connect(f"127.0.0.1:{port}"))

    client = eventually(connect)
    track.start_module(__name__, str(port), label="worker")
    return lambda: loop.run(client.start_workflow("steps", id=str(next(numbers)), task_queue=QUEUE))


@activity.defn
async def step(number: int):
    if number == STEPS:
        finish.cross()


@workflow.defn(name="steps")
class Steps:
    @workflow.run
    async def run(self):
        for number in range(1, STEPS + 1):
            await workflow.execute_activity(
                step, number, start_to_close_timeout=timedelta(minutes=5)
            )


async def work(port):
    await Worker(
        await Client.connect(f"127.0.0.1:{port}"),
        task_queue=QUEUE,
        workflows=[Steps],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ).run()


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1]))
