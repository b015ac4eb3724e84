"""One small call through an agent, a transport or the decider, made as real work makes it."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from relay.base.errors import NoAnswer
from relay.base.settings import Settings
from relay.contracts.config import AgentChoice, Config
from relay.contracts.cost import Cost
from relay.contracts.result import Failure
from relay.contracts.spec import Origin
from relay.environment import origins
from relay.environment.sandbox_spec import build_sandbox_spec
from relay.executors.base import Assignment
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.programs import working_sandbox
from relay.executors.registry import BUILT_IN_AGENTS
from relay.gateway.usage import TurnBudget
from relay.ops.prove.service import environment_for
from relay.reviews import prompt, runs
from relay.sandbox.process import Watchdog
from relay.transports.base import Turn
from relay.transports.descriptor import TransportDescriptor
from relay.workflows.deciders import model as decider
from relay.workspace.copies import Copy

MAX_TOKENS = 100_000
"""Stops an agent that sets to work in spite of the prompt."""
TASK = 'Run nothing. Answer {"status": "PASS", "summary": "ready", "blockers": []}.'
REVIEW = (
    "This tests the connection, and there is nothing to review. Use no tool but to answer "
    '{"verdict": "approve", "summary": "ready", "findings": [], "openQuestions": []}.'
)
PACKET = '{"objective": "This tests the connection. Decide WAIT, with the reason `ready`."}'


@dataclass
class Outcome:
    """What a call has shown so far. It is filled in, so that a call that raises keeps its usage."""

    model: str | None = None
    warnings: tuple[str, ...] = ()
    tokens: int = 0
    cost: Cost = field(default_factory=Cost)

    def charge(self, tokens: int, cost: Cost | None) -> None:
        self.tokens, self.cost = self.tokens + tokens, self.cost + (cost or Cost())


def call_agent(
    agent: ExecutorDescriptor, config: Config, settings: Settings, seconds: float, outcome: Outcome
) -> None:
    """Make an attempt in an empty folder, with the project's model, hosts and mounts."""
    sandbox, choice = working_sandbox(settings), config.agents.get(agent.name, AgentChoice())
    secrets = () if agent.access else config.secrets.agent  # with no gateway, its key is there
    with tempfile.TemporaryDirectory(prefix="relay-doctor-") as folder:
        origin = Origin(**dict(origins.here(Path(folder, "project"), settings)), tree="")
        environment = environment_for(origin, config, settings, sandbox, lambda kind, text: None)
        copy = Copy(environment.store, Path(folder, "copy"))
        for empty in (copy.path, copy.scratch):
            empty.mkdir()
        with build_sandbox_spec(environment, copy, {}, secrets) as sandbox_spec:
            assignment = Assignment(
                prompt=TASK,
                sandbox=sandbox,
                sandbox_spec=sandbox_spec,
                watchdog=Watchdog(seconds),
                progress=lambda kind, text: None,
                budget=TurnBudget(MAX_TOKENS, on_charge=outcome.charge),
                model=choice.model,
                effort=choice.effort,
            )
            report = agent.create(settings).run(assignment)
    outcome.model, outcome.warnings = report.model, report.warnings
    if isinstance(report.ending, Failure):
        raise NoAnswer(report.ending.message)


def call_transport(
    transport: TransportDescriptor, settings: Settings, seconds: float, outcome: Outcome
) -> None:
    """Ask for a review of nothing, under the schema of a real one."""
    turn = replace(
        Turn.alone(REVIEW, prompt.review_schema()),
        run_id=runs.new_id("run"),
        conversation_id=runs.new_id("conv"),
        timeout=seconds,
    )
    try:
        reply = transport.create(settings).ask(turn)
    except NoAnswer as error:
        outcome.charge(error.tokens, error.cost)
        raise
    outcome.model, outcome.warnings = reply.model, reply.caveats
    outcome.charge(reply.tokens, reply.cost)
    if transport.close_tab and reply.thread:
        transport.close_tab(settings, reply.thread, turn.conversation_id)
    if not reply.text.strip():
        raise NoAnswer("The answer is empty.")


def call_decider(settings: Settings, outcome: Outcome) -> None:
    """Ask the `openai` decider for a decision."""
    made = decider.ask_api(
        settings.openai_api_key or "",
        settings.openai_base_url,
        settings.decision_model or decider.DEFAULT_MODEL,
        PACKET,
        [agent.name for agent in BUILT_IN_AGENTS],
    )
    outcome.model = made.model
    outcome.charge(made.tokens, made.cost)
    if made.problem:
        raise NoAnswer(f"There is no decision: {made.problem}")
