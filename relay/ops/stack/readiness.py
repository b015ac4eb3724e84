"""Whether the local stack's workers are ready for a command's work."""

from contextlib import suppress

from relay.base.errors import Unavailable
from relay.engine import routing
from relay.engine.steps import Engine
from relay.ops.stack import control
from relay.ops.stack.layout import Layout
from relay.store.database import DatabaseDown


def await_runner(engine: Engine, layout: Layout) -> None:
    """Wait until the runner has announced itself, or is known to keep crashing."""

    def settled() -> bool:
        if not layout.is_running():
            raise Unavailable(f"The stack has stopped. Its logs are in {layout.logs}.")
        with suppress(DatabaseDown):
            starting = runner_is_starting(engine, layout)
            check_workers(engine, layout, needs_runner=True)
            return not starting
        return False

    control.wait_until(settled, layout, "The runner did not start")


def runner_is_starting(engine: Engine, layout: Layout) -> bool:
    """Whether the runner is yet to announce itself with the variables that commands gave it."""
    if layout.no_runner.exists():
        return False
    if any(loop.process == routing.RUNNER for loop in layout.crash_loops()):
        return False
    with engine.database.autocommit() as connection:
        known = {(r.name, r.variables_digest) for r in engine.live_runners(connection)}
    return (layout.home.machine_name, layout.home.variables_digest()) not in known


def check_workers(engine: Engine, layout: Layout, *, needs_runner: bool) -> None:
    """Raise if a worker keeps crashing. Any other runner can stand in for the stack's own."""
    if not layout.crash_loops():
        return
    control.check_workers(layout, [role for role in control.WORKERS if role != routing.RUNNER])
    with engine.database.autocommit() as connection:
        names = {runner.name for runner in engine.live_runners(connection)}
    if needs_runner and names <= {layout.home.machine_name}:
        control.check_workers(layout, [routing.RUNNER])
