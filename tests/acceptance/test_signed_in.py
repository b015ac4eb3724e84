"""The whole loop on a subscription login, with no key at all."""

from tests.support.logins import Vendor
from tests.support.model_server import claims, runs


def test_a_running_stack_takes_up_a_login_and_runs_a_task_with_no_key(new_machine, project):
    machine = new_machine(RELAY_DECIDER="rules")
    del machine.variables["OPENAI_BASE_URL"]
    machine.relay("up")
    folder = machine.user_home / "work login"
    script = [runs(f"echo new > value.txt; cat '{folder}/auth.json'; env"), claims()]
    with Vendor("codex", folder, script, expires_in=-1) as vendor:
        view = machine.json(
            *("run", "Make the value new", "--check", "grep -x new value.txt"),
            cwd=project,
            env=vendor.variables,
        )

    assert (view["workflow"]["state"], view["receipt"]["tokens"]) == ("COMPLETED", 220)
    assert (project / "value.txt").read_text() == "new\n"
    assert vendor.is_signed_in()
    seen = f"{vendor.requests[-1]['body']} {view} {machine.logs()}"
    assert "No such file" in seen
    assert vendor.access not in seen
    assert vendor.refresh not in seen
