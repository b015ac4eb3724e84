"""The tasks that people submit: plain ones, commands, graphs and races, with random options."""

from relay.contracts.spec import Node, Options, Policy, Submitted
from tests.support import things

SECRET = "simulated-key-7d3b91c4"
SESSION_PREFIX = "session-of-"
SCOPE = "src/**"
KINDS = {"agent": 5, "plain": 5, "command": 2, "graph": 4, "race": 3, "reasoning": 1}
"""A plain task has no option that could hold it up, so several often land at once."""
BUDGETS = (
    *[{}] * 4,
    *({"attempts": 1}, {"attempts": 2}, {"decisions": 2}, {"reviews": 1}),
    *({"tokens": 300}, {"cost": 0.05}, {"seconds": 20}),
)


def task(world):
    kind = world.usual_kind if world.chance(0.6) else world.weighted(KINDS)
    name = world.new_name("t")
    spec = _spec(world, kind, name).but(
        run_id=f"W-{name}",
        person="ada",
        api_confirmed=True,
        submitted=Submitted(options=Options(), file=None),
    )
    spec = spec.but(origin=spec.origin.but(tree=world.working_tree.tree))
    if kind == "race":
        return spec.but(race=world.pick(2, 3))
    return spec.but(nodes=_nodes(world)) if kind == "graph" else spec


def _spec(world, kind, name):
    if kind == "plain":
        return things.spec(allow=[SCOPE]).but(task_id=name, reviewers=())
    chance, pick = world.chance, world.pick
    config, options = {}, {"allow": [SCOPE], "budget": pick(*BUDGETS)}
    if chance(0.2):
        config["setup"] = ["uv sync"]
    if chance(0.15):
        config["authorization"] = {"network": False}
    elif chance(0.15):
        options["needs"] = [pick("network", "credentials")]
    if kind != "race" and chance(0.1):
        options["grant"] = ["publish"]
    if kind == "command":
        options |= {"executor": "command", "command": "make"}
    elif kind == "reasoning":
        options["needs"] = ["reasoning"]
    elif chance(0.25):
        options["executor"] = pick("codex", "claude")
    models = ("openai", "openai", "claude")
    spec = things.spec(
        config | {"accept_on_checks": chance(0.5)},
        decider=pick(*models) if kind == "reasoning" or chance(0.4) else "rules",
        check=["make test"] * chance(0.93),
        accept=["It is fast.", "It is small."] * chance(0.2),
        prove=chance(0.2),
        allow_known_failures=chance(0.2),
        deliver=pick("apply", "apply", "apply", "patch", "branch"),
        reviewer=pick(*[None] * 5, "claude", "responses", "chrome_bridge"),
        **options,
    )
    return spec.but(
        task_id=name,
        reviewers=tuple(spec.reviewers),
        result_path=f"{name}.json" if chance(0.1) else None,
    )


def _nodes(world):
    nodes = []
    for name in "abc"[: world.pick(1, 2, 2, 3)]:
        spec = _spec(world, world.pick("plain", "plain", "agent", "command"), name)
        nodes.append(
            Node(
                node_id=name,
                depends_on=tuple(node.node_id for node in nodes if world.chance(0.5)),
                policy=Policy(**{field: getattr(spec, field) for field in Policy.model_fields}),
                executor="command" if spec.command else None,
                command=spec.command,
            )
        )
    return tuple(nodes)
