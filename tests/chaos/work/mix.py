"""The kinds of work, and how often each is drawn. Those that run an agent cost the most CPU."""

from dataclasses import dataclass, field

from tests.chaos.work.agents import AgentTask, Amendment, Steer
from tests.chaos.work.commands import Cancel, Command, Publish
from tests.chaos.work.graphs import Graph, Race
from tests.chaos.work.landings import Landings
from tests.chaos.work.pushes import Push
from tests.chaos.work.reviews import Gate, Objection, Review
from tests.chaos.work.schedules import RUNS, Schedule


@dataclass(frozen=True)
class Kind:
    label: str
    type: type
    weight: float
    options: dict = field(default_factory=dict)
    workflows: int = 1
    """How many a case starts, children included."""
    in_release: bool = True

    def case(self, world, number):
        case = self.type(world, number, **self.options)
        case.label = self.label
        return case


FILLER = Kind("command", Command, 30)
KINDS = [
    FILLER,
    Kind("graph", Graph, 8, workflows=4),
    Kind("push", Push, 8),
    Kind("review by responses", Review, 10, workflows=0),
    Kind("gate by responses", Gate, 6),
    Kind("schedule", Schedule, 2, workflows=RUNS),
    Kind("publish", Publish, 4),
    Kind("race", Race, 8, workflows=1 + Race.racers, in_release=False),
    Kind("landings", Landings, 6, workflows=3, in_release=False),
    Kind("cancel", Cancel, 5, in_release=False),
    Kind("task by codex", AgentTask, 0.8, {"agent": "codex"}),
    Kind("task by claude", AgentTask, 0.5, {"agent": "claude"}),
    Kind("review by codex", Review, 0.4, {"transport": "codex"}, workflows=0),
    Kind("gate by claude", Gate, 0.3, {"transport": "claude"}),
    Kind("objection to codex", Objection, 0.4, {"agent": "codex"}),
    Kind("amendment by codex", Amendment, 0.7, {"agent": "codex"}, workflows=2, in_release=False),
    Kind("steer of codex", Steer, 0.4, {"agent": "codex"}, in_release=False),
    Kind("steer of claude", Steer, 0.3, {"agent": "claude"}, in_release=False),
]
