"""The Claude Code executor."""

from typing import TYPE_CHECKING, Any

from relay.base.settings import Settings
from relay.executors.descriptor import AGENT_CAPABILITIES, ExecutorDescriptor, Program

if TYPE_CHECKING:
    from relay.executors.access import Access
    from relay.executors.claude.executor import Claude

TOKEN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"


def create(settings: Settings) -> "Claude":
    from relay.executors.claude.executor import Claude

    return Claude(settings.claude_bin, access(settings))


def access(settings: Settings) -> "Access":
    from relay.executors.access import Access
    from relay.executors.claude.login import ClaudeLoginFormat
    from relay.executors.login import Login, LongLivedToken
    from relay.gateway.model_api import ANTHROPIC

    value = (settings.claude_token or "").strip()
    token = LongLivedToken(value, TOKEN_VARIABLE, "claude setup-token") if value else None
    folder, origin = settings.claude_config_dir, settings.claude_login_origin
    return Access.choose(ANTHROPIC, Login(ClaudeLoginFormat(), folder, origin, token), settings)


def _demo_reply(step: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(step, str):
        return {"tool": "Bash", "input": {"command": step}}
    return {"tool": "StructuredOutput", "input": step}


EXECUTOR = ExecutorDescriptor(
    name="claude",
    title="Claude Code",
    create=create,
    capabilities=AGENT_CAPABILITIES,
    priority=90,
    program=Program("RELAY_CLAUDE_BIN", "claude"),
    variables=("CLAUDE_CONFIG_DIR", TOKEN_VARIABLE, "RELAY_CLAUDE_LOGIN_ORIGIN"),
    access=access,
    review_retention="Anthropic keeps the requests as long as its API data policy says.",
    demo_reply=_demo_reply,
)
