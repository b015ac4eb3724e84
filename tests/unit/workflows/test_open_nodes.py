from relay.workflows.state import Attempt, NodeRun, State, Status


def attempt(number, **runs):
    return Attempt(attempt_id=f"A-{number}", number=number, executor="graph", start_tree="", **runs)


def test_a_run_that_a_rerun_carried_over_is_open_once_and_only_until_it_ends():
    running = NodeRun(node_id="b", run_id="W-g.b", status=Status.RUNNING)
    failed, first = running.but(status=Status.FAILED), attempt(1, nodes=(running,))

    def open_with(**runs):
        return State(attempts=(first, attempt(2, **runs))).open_nodes

    assert open_with(nodes=(running,)) == ["W-g.b"]
    assert open_with(nodes=(failed,)) == []
    assert open_with(earlier=(failed,)) == []
