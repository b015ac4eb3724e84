"""Workflows with children: a graph and a race."""

import json

from tests.chaos.work.case import Case, check_of, writing
from tests.support.things import node


class Graph(Case):
    """Two branches, and a node that copies what both wrote."""

    def run(self):
        self.left, self.right, self.both = names = [f"{self.name}-{end}" for end in "lrb"]
        join = f"cat a/{self.left} a/{self.right} | tee a/{self.both} > b/{self.both}"
        nodes = [
            self._node(self.left, self.write(self.left)),
            self._node(self.right, self.write(self.right)),
            self._node(self.both, join, self.left, self.right),
        ]
        file = self.world.folder / "user" / f"graph-{self.name}.json"
        file.write_text(json.dumps({"nodes": nodes}))
        self.delivers(self.delegate(file, {}), *names)
        file.unlink()

    def _node(self, name, command, *parents):
        scope = {"allowed_changes": ["a/**", "b/**"]}
        return node(name, command, *parents, check=check_of(name), **scope, delegated_scope=scope)

    def check(self):
        left, right, both = (self.workspace.read(f"a/{self.name}-{end}") for end in "lrb")
        if both != left + right:
            yield "mixed graph: the last node did not start from what its parents delivered"
        if list(self.endings.values()) != ["COMPLETED"] * 4:
            yield f"mixed graph: its workflows are {self.endings}"


class Race(Case):
    """Each racer writes a few lines, so the shortest must win."""

    racers = 2

    def run(self):
        objective, options = writing(self.name, self.world.marker)
        lines = f"seq $(shuf -i 1-9 -n 1) | tee -a a/{self.name} >> b/{self.name}"
        options |= {"command": f"{options['command']}\n{lines}", "race": self.racers}
        self.run_id = self.delegate(objective, options)
        self.delivers(self.run_id, self.name)

    def check(self):
        racers = sorted(self.endings.keys() - {self.run_id})
        if [self.endings[racer] for racer in racers] != ["COMPLETED"] * self.racers:
            yield f"wrong winner: the workflows are {self.endings}"
            return
        best = min(map(self.patch, racers), key=lambda patch: patch.count("\n"))
        if self.workspace.read(f"a/{self.name}").partition("\n")[0] not in best:
            yield "wrong winner: the shortest change was not the one delivered"
