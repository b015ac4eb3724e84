"""How an agent is started: the user's command, and what Relay adds for the agents that it knows."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

PLACEHOLDER = re.compile(r"\{(url|key|model)\}")


@dataclass(frozen=True)
class Endpoint:
    """The gateway, as an agent is told of it."""

    url: str
    key: str
    model: str

    def fill(self, text: str) -> str:
        return PLACEHOLDER.sub(lambda found: getattr(self, found[1]), text)


def _usual_variables(endpoint: Endpoint, command_seconds: float) -> dict[str, str]:
    return {
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": endpoint.key,
        "OPENAI_MODEL": endpoint.model,
    }


@dataclass(frozen=True)
class Preset:
    """What makes an agent call the gateway, ask before each command, and run nothing unasked."""

    variables: Callable[[Endpoint, float], Mapping[str, str]] = _usual_variables
    """Takes the endpoint, and the seconds that one command may take."""
    files: Callable[[float], Mapping[str, str]] = lambda command_seconds: {}
    """The text of each file of settings, by the variable that must hold its path."""
    options: Mapping[str, str] = field(default_factory=dict)
    session_folder: str | None = None
    """Where the agent keeps its sessions, below its home."""

    def arguments(self, given: Sequence[str]) -> list[str]:
        """The options that the user's command does not give itself."""
        named = {word.partition("=")[0] for word in given}
        return [f"{name}={value}" for name, value in self.options.items() if name not in named]


def _opencode_variables(endpoint: Endpoint, command_seconds: float) -> dict[str, str]:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": endpoint.url, "apiKey": endpoint.key},
        "models": {endpoint.model: {}},
    }
    config = {
        "provider": {"relay": provider},
        "enabled_providers": ["relay"],
        "model": f"relay/{endpoint.model}",
        "permission": {
            **dict.fromkeys(("bash", "webfetch"), "ask"),
            "external_directory": "allow",  # the sandbox shows nothing that it may not see
        },
        "experimental": {"continue_loop_on_deny": True},
        "agent": {"title": {"disable": True}},  # a model call that names the session
        "snapshot": False,  # a second copy of the project, for its own undo
    }
    disabled = ("PROJECT_CONFIG", "MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS": str(round(command_seconds * 1000)),
        **{f"OPENCODE_DISABLE_{name}": "1" for name in disabled},
    }


def _qwen_variables(endpoint: Endpoint, command_seconds: float) -> dict[str, str]:
    return {
        **_usual_variables(endpoint, command_seconds),
        "QWEN_CODE_SAFE_MODE": "1",  # no hooks or MCP servers from the repository
        "QWEN_USAGE_STATISTICS_ENABLED": "0",
    }


def _qwen_files(command_seconds: float) -> dict[str, str]:
    settings = {
        "ui": {"enableFollowupSuggestions": False},  # a model call after each turn
        "tools": {"shell": {"defaultTimeoutMs": round(command_seconds * 1000)}},
    }
    return {"QWEN_CODE_SYSTEM_SETTINGS_PATH": json.dumps(settings)}


PRESETS = {
    "opencode": Preset(_opencode_variables, session_folder=".local/share/opencode"),
    "qwen": Preset(
        _qwen_variables,
        _qwen_files,
        options={
            "--auth-type": "openai",
            "--approval-mode": "default",  # or else a model decides which commands may run
            "--exclude-tools": "ask_user_question,enter_plan_mode,exit_plan_mode",
        },
        session_folder=".qwen/projects",
    ),
}


@dataclass(frozen=True)
class Launch:
    """The user's command. Its arguments and the values of its variables may hold placeholders."""

    program: str
    arguments: Sequence[str] = ()
    own_variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return Path(self.program).name

    @property
    def preset(self) -> Preset:
        return PRESETS.get(self.name, Preset())

    def argv(self, endpoint: Endpoint) -> list[str]:
        added = self.preset.arguments(self.arguments)
        return [self.program, *map(endpoint.fill, self.arguments), *added]

    def variables(self, endpoint: Endpoint, command_seconds: float) -> dict[str, str]:
        own = {name: endpoint.fill(value) for name, value in self.own_variables.items()}
        return {**self.preset.variables(endpoint, command_seconds), **own}
