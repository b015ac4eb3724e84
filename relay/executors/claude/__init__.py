"""The Claude Code executor."""

from typing import TYPE_CHECKING, Any

from relay.base.settings import Settings
from relay.executors.descriptor import AGENT_CAPABILITIES, ExecutorDescriptor, Program

if TYPE_CHECKING:
    from relay.executors.access import Access
    from relay.executors.claude.executor import Claude

TOKEN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"
EFFORT_VARIABLE = "CLAUDE_CODE_EFFORT_LEVEL"
MODEL_VARIABLES = (
    *("ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"),
    *(f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("FABLE", "OPUS", "SONNET", "HAIKU")),
    *(EFFORT_VARIABLE, "MAX_THINKING_TOKENS", "CLAUDE_CODE_MAX_OUTPUT_TOKENS"),
)
CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_MANTLE": "Amazon Bedrock's Mantle",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude Platform on AWS",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "Claude Platform on Google Cloud",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    "CLAUDE_CODE_USE_GATEWAY": "a Claude gateway's sign-in",
}
"""The providers that Relay cannot call, by the variable that chooses each."""


def create(settings: Settings) -> "Claude":
    from relay.executors.claude.executor import Claude
    from relay.executors.user_setup import UserSetup, pick

    user = UserSetup(settings.claude_config_dir, pick(settings.environment(), MODEL_VARIABLES))
    return Claude(settings.claude_bin, access(settings), user)


def access(settings: Settings) -> "Access":
    from relay.executors.claude.provider import find_access

    return find_access(settings)


def _probe(settings: Settings) -> str | None:
    """Only a login needs more of this machine than `--version` shows: a way to hide it."""
    from relay.executors.probe import early_failure, run_unpaid

    claude = create(settings)
    return early_failure(run_unpaid(claude, settings)) if claude.access.login else None


def _demo_reply(step: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(step, str):
        return {"tool": "Bash", "input": {"command": step}}
    return {"tool": "StructuredOutput", "input": step}


EXECUTOR = ExecutorDescriptor(
    name="claude",
    title="Claude Code",
    vendor="anthropic",
    create=create,
    capabilities=AGENT_CAPABILITIES,
    priority=90,
    program=Program("RELAY_CLAUDE_BIN", "claude"),
    variables=(
        "CLAUDE_CONFIG_DIR",
        TOKEN_VARIABLE,
        "RELAY_CLAUDE_LOGIN_ORIGIN",
        *MODEL_VARIABLES,
        *CLOUDS,
    ),
    loads_instructions=True,
    access=access,
    probe=_probe,
    review_retention="Anthropic keeps the requests as long as its API data policy says.",
    demo_reply=_demo_reply,
)
