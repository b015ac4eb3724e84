"""node:test, Jest and Vitest. Their hooks, in hooks/node, write journals."""

import json

from relay.proof.readers.installation import copy_hooks
from relay.proof.readers.reader import Hook, ObservedRun, Reader, Setup


class Node(Reader):
    def __init__(self, run: ObservedRun) -> None:
        self._run = run

    def prepare(self) -> Setup:
        # Coverage tools pass over whatever is in a folder of this name.
        folder = copy_hooks("node", self._run, "node_modules/relay-test-hooks")
        quoted = json.dumps(str(folder / "preload.cjs"), ensure_ascii=False)
        return Setup(Hook("NODE_OPTIONS", f"--require={quoted}", " "), ["node"])
