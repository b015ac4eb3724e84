"""The memory that 50 open gateways take, each after one model call.

Run with `python -m tests.benchmarks.gateways`.
"""

import resource
from contextlib import ExitStack
from pathlib import Path

import httpx2

from relay.executors.access import Key
from relay.sandbox.gateway import OPENAI, Gateway
from tests.support.model_server import ModelServer, claims
from tests.support.things import KEY

ATTEMPTS = 50


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def main():
    with ModelServer([claims()]) as server, httpx2.Client() as agent, ExitStack() as stack:

        def open_and_use():
            key = Key(OPENAI, KEY, "OPENAI_API_KEY")
            gateway = Gateway(OPENAI, server.url, key, 1000, lambda _: None, lambda: None)
            url = f"http://127.0.0.1:{stack.enter_context(gateway.serving())}/responses"
            shown = {"authorization": f"Bearer {gateway.token}"}
            agent.post(url, json={"stream": True}, headers=shown).raise_for_status()

        open_and_use()
        before = megabytes()
        for _ in range(ATTEMPTS):
            open_and_use()
        print(f"{ATTEMPTS} gateways: {megabytes() - before:.1f} MB")


if __name__ == "__main__":
    main()
