"""The keys under which a submission with `--idempotency-key` starts only one workflow.

A key hashes an explicit list of fields, so it outlives a change to the code. A workflow is stored
under the newest version's key and is looked up under every version's. Never edit a version.
"""

import hashlib
import json
from pathlib import Path

from pydantic_core import to_json

from relay.contracts.launch import TaskFile
from relay.contracts.spec import Options

OPTIONS_V1 = (
    *("allow", "forbid", "check", "accept", "grant", "needs", "executor", "command", "model"),
    *("review", "reviewer", "api_confirmed", "deliver", "idempotency_key", "sandbox", "budget"),
)
BUDGET_V1 = ("attempts", "decisions", "reviews", "tokens", "seconds")
OPTIONS = (
    *OPTIONS_V1,
    *("review_context", "waive"),
    "prove",
    "allow_known_failures",
    "hidden",
    "race",
    "effort",
)
"""The options that make an objective another task. Add a new one here: while it has its default,
it changes no key."""


def launch_keys(task: TaskFile | str, options: Options, root: Path) -> tuple[str, ...]:
    """Return every version's key for this submission, newest first; empty without a key."""
    if options.idempotency_key is None:
        return ()
    beyond_v1 = isinstance(task, str) and (
        _chosen(options).keys() - {*OPTIONS_V1}
        or options.budget.model_dump(exclude_none=True).keys() - {*BUDGET_V1}
    )
    newest = _version_2(task, options, root)
    return (newest,) if beyond_v1 else (newest, _version_1(task, options, root))


def _version_2(task: TaskFile | str, options: Options, root: Path) -> str:
    fields: dict[str, object] = {"version": 2, "root": str(root), "key": options.idempotency_key}
    if isinstance(task, str):
        fields |= {"objective": task, "options": _chosen(options)}
    else:
        fields |= {"contract_sha256": hashlib.sha256(task.data).hexdigest()}
    return _sha256(json.dumps(fields, sort_keys=True))


def _chosen(options: Options) -> dict[str, object]:
    return options.model_dump(mode="json", include={*OPTIONS}, exclude_defaults=True)


def _version_1(task: TaskFile | str, options: Options, root: Path) -> str:
    """Return the first release's key, by rebuilding field by field the text that it hashed."""
    contract = _objective_v1(task, options, root) if isinstance(task, str) else task.data
    return _sha256(f"({str(root)!a}, {contract!a}, {options.idempotency_key!a})")


def _objective_v1(objective: str, options: Options, root: Path) -> bytes:
    spelled = {name: ascii(getattr(options, name)) for name in OPTIONS_V1}
    grants = [f"<Flag.{flag.upper()}: '{flag}'>" for flag in options.grant]
    spelled["grant"] = f"({', '.join(grants)}{',' * (len(grants) == 1)})"
    if reviewer := options.reviewer:
        spelled["reviewer"] = f"<Transport.{reviewer.upper()}: '{reviewer}'>"
    caps = (f"{name}={getattr(options.budget, name)}" for name in BUDGET_V1)
    spelled["budget"] = f"Budget({', '.join(caps)})"
    listed = ", ".join(f"{name}={value}" for name, value in spelled.items())
    task_id = _sha256(f"(PosixPath({str(root)!a}), {objective!a}, Options({listed}))")[:16]
    values = {name: getattr(options, name) for name in OPTIONS_V1}
    values["budget"] = {name: getattr(options.budget, name) for name in BUDGET_V1}
    return to_json({"task": {"id": task_id, "objective": objective}, "options": values})


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
