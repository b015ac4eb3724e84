"""Starts the agent in the sandbox, to see that it speaks the protocol and calls the gateway."""

import os
import tempfile
from pathlib import Path

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.contracts.result import Failure
from relay.executors.acp.executor import AcpAgent
from relay.executors.base import Assignment
from relay.executors.programs import working_sandbox
from relay.gateway.usage import TOKENS_SPENT, TurnBudget
from relay.sandbox import toolchains
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import SandboxSpec
from relay.store.redaction import Redactor

SECONDS = 60


def find_problem(agent: AcpAgent, settings: Settings) -> str | None:
    """With no tokens to spend, the gateway refuses the agent's first call, and nothing is sent."""
    path = os.environ.get("PATH", os.defpath)
    tools = toolchains.readable_for(
        map(Path, filter(os.path.isabs, path.split(":"))), [], Path.home()
    )
    try:
        with tempfile.TemporaryDirectory(prefix="relay-probe-") as name:
            (copy := Path(name, "copy")).mkdir()
            assignment = Assignment(
                prompt="Run nothing.",
                sandbox=working_sandbox(settings),
                sandbox_spec=SandboxSpec(
                    copy, Path("/workspace"), Path(name), Path.home(), {"PATH": path}, tools
                ),
                watchdog=Watchdog(SECONDS),
                progress=lambda kind, text: None,
                budget=TurnBudget(max_tokens=0),
            )
            ending = agent.run(assignment).ending
    except RelayError as error:
        return Redactor().text(str(error))
    if not isinstance(ending, Failure) or TOKENS_SPENT in ending.message:
        return None
    return Redactor().text(f"{agent.launch.name} did not call Relay's gateway. {ending.message}")
