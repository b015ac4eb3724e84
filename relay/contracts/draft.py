"""What holds for a contract or graph that a model wrote, whatever it says."""

from typing import Any

from relay.contracts.config import CONFIG_FILE, Config
from relay.contracts.graph import is_graph
from relay.contracts.spec import Options, Policy

KEY = "drafted"
RETURNS = ["what you changed"]
FORBIDDEN = [".git/**"]


def is_draft(document: Any) -> bool:
    """Whether a valid contract or graph came from `relay plan`.

    The first release wrote no key, so its plans are known by the parts that it always wrote.
    """
    if not isinstance(document, dict):
        return False
    if KEY in document:
        return document[KEY] is True
    tasks = [node["task"] for node in document["nodes"]] if is_graph(document) else [document]
    return all(
        (task.get("delegated_scope") or {}).get("return") == RETURNS
        and task["forbidden_changes"] == FORBIDDEN
        and not any(task.get("authorization", {"shell": True}).values())
        for task in tasks
    )


def distrusted(policy: Policy, options: Options) -> Policy:
    """Let only a person's `--allow` permit a change to tests' expectations or to relay.toml."""
    forbidden = policy.boundary.forbidden
    if CONFIG_FILE not in options.allow:
        forbidden = tuple(dict.fromkeys((*forbidden, f"**/{CONFIG_FILE}")))
    return policy.but(named=options.allow, boundary=policy.boundary.but(forbidden=forbidden))


def with_project_checks(policy: Policy, config: Config) -> Policy:
    return policy.but(checks=tuple(dict.fromkeys((*config.checks, *policy.checks))))
