"""The whole loop on a subscription login, with no key at all."""

from tests.support.logins import Vendor
from tests.support.model_server import claims, runs


def test_a_running_stack_takes_up_a_login_and_runs_a_task_with_no_key(new_machine, project):
    machine = new_machine(RELAY_DECIDER="rules")
    del machine.variables["OPENAI_BASE_URL"]
    machine.relay("up")
    folder = machine.user_home / "work login"
    with Vendor("codex", folder, expires_in=-1) as vendor:
        # However an agent came by a token, Relay neither delivers nor stores it.
        leak = f"echo {vendor.refresh} | tee leaked.txt"
        vendor.script = [runs(f"echo new > value.txt; {leak}"), claims()]
        view = machine.json(
            *("run", "Make the value new", "--check", "grep -x new value.txt"),
            cwd=project,
            env=vendor.variables,
        )

    assert (view["workflow"]["state"], view["receipt"]["tokens"]) == ("COMPLETED", 220)
    assert (project / "value.txt").read_text() == "new\n"
    assert not (project / "leaked.txt").exists()
    assert "holds a login's token" in str(view)
    assert vendor.is_signed_in()
    output = machine.relay("logs", view["receipt"]["run_id"]).stdout
    assert "[REDACTED]" in output
    assert vendor.tokens_in(f"{view} {output} {machine.logs()}") == []
