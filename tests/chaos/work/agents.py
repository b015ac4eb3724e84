"""The real Codex and Claude Code, on the scripted model: a task, a steer and an amendment."""

import time

from relay.base.errors import Refused
from tests.chaos.model import order
from tests.chaos.work.case import Case, check_of, writing


class AgentTask(Case):
    def __init__(self, world, number, agent):
        super().__init__(world, number)
        self.agent = agent

    def order(self, name, command=None):
        self.world.model.commands[name] = command or self.write(name)
        return order(name)

    def start(self, objective="", **options):
        options |= {"executor": self.agent, "check": [check_of(self.name)]}
        return self.delegate(f"{self.order(self.name)} {objective}".strip(), options)

    def run(self):
        self.delivers(self.start(), self.name)


class Steer(AgentTask):
    """A message that is taken gets its files written too. One that comes too late is refused."""

    def run(self):
        world, more = self.world, f"{self.name}-steer"
        self.run_id, self.taken = self.start(), 0
        time.sleep(self.dice.uniform(0, 3))
        try:
            world.call(self.client.steer, self.run_id, self.order(more), key=self.name)
        except Refused:
            world.count("steers that came too late")
        else:
            self.taken = 1
        self.delivers(self.run_id, self.name, *[more] * self.taken)

    def check(self):
        steers = self.receipt(self.run_id).get("steers", [])
        if [steer["delivered"] for steer in steers] != [True] * self.taken:
            yield f"not steered once: the receipt has {steers}"


class Amendment(AgentTask):
    """The earlier change has landed, so only the new files may arrive."""

    def run(self):
        more = f"{self.name}-more"
        by_agent = self.dice.random() < 0.5
        self.first = (
            self.start() if by_agent else self.delegate(*writing(self.name, self.world.marker))
        )
        self.delivers(self.first, self.name)
        text = self.order(more)
        self.second = self.started(self.world.call(self.client.amend, self.first, text, self.name))
        self.delivers(self.second, more)

    def check(self):
        first, second = self.receipt(self.first), self.receipt(self.second)
        named = {"run_id": self.first, "receipt_sha256": first["sha256"], "included": False}
        if second["amends"] != named or second["base_tree"] != first["delivered_tree"]:
            yield f"amended wrongly: {self.second} does not go on from {self.first}"
