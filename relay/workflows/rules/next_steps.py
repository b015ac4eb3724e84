"""The commands with which a person can answer an Attention."""

from relay.contracts.attention import Attention, AttentionType
from relay.contracts.spec import WorkflowSpec
from relay.workflows.rules import graph, guards, waiving
from relay.workflows.state import Stage, State


def commands(spec: WorkflowSpec, state: State, attention: Attention) -> tuple[str, ...]:
    run_id, attention_id = spec.run_id, attention.attention_id
    reply = f"relay human reply {attention_id} --text"
    diff = [f"relay diff {run_id}"] if state.work and state.work.changed else []
    resume, cancel = f"relay workflow resume {run_id}", f"relay workflow cancel {run_id}"
    if attention.is_approval:
        return f"relay approval grant {attention_id}", f"relay approval deny {attention_id}"
    if attention.type is AttentionType.CAPABILITY:
        return "relay doctor  # it goes on by itself once a runner can take it", cancel
    if state.stage is Stage.DELIVER:
        merge = f"{reply} merge  # with the working tree, check that, and have any conflict mended"
        return (
            *diff,
            *([merge] if state.landing and state.landing.held else []),
            f"{resume}  # once that is seen to",
            *([f"relay apply {run_id} --merge"] if spec.delivery == "apply" and diff else []),
            f"{reply} accept  # finish without delivering",
        )
    if state.stage is Stage.REVIEW:
        again = [f"{resume}  # review it again"]
        if waiving.waivable(state):
            again.append(f"{reply} waive  # review it again, without the files that were not read")
        return (*diff, *again, f"{reply} accept", f"{reply} reject")
    if state.stage is not Stage.DECIDE or attention.type is AttentionType.RECOVERY:
        return f"{resume}  # once that is seen to", cancel
    accept = [] if guards.unacceptable(state) else [f"{reply} accept"]
    can_go_on = min(state.tokens_left(spec), state.cost_left(spec), state.seconds_left(spec)) > 0
    go_on = [f"{reply} 'what to do next'", f"{reply} retry"] if can_go_on else []
    return (*diff, *accept, *go_on, *graph.mending(spec, state), f"{reply} reject")
