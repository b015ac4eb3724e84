from relay.contracts.conversation import ConversationSpec, Mark
from relay.contracts.events import JobLost
from relay.engine.retries import MAX_LOSSES
from relay.reviews import machine


def test_invariant_12_the_successor_of_a_lost_turn_must_wait_for_the_lock():
    spec = ConversationSpec(id="conv_1", transport="responses", workspace_root="/", machine="m")
    state = machine.ConversationState(
        queue=[machine.Progress(id="run_1", mark=Mark(accepted=True))]
    )
    steps = []
    for _ in range(MAX_LOSSES):
        steps.append(machine.step(spec, steps[-1].state if steps else state, JobLost(worker="w")))
    assert steps[0].state.contested
    assert (steps[-1].runs[0].status, steps[-1].runs[0].trouble.retryable) == ("needs_user", False)
