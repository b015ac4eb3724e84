"""`relay service install`, under a real systemd."""

from pathlib import Path

from tests.support import user_manager
from tests.support.machine import with_model
from tests.support.model_server import ModelServer, claims, runs
from tests.support.things import KEY, eventually

HOME = 'relay 100% "$HOME"'


def files_with(text, folder):
    files = (f for f in folder.rglob("*") if f.is_file() and "postgres" not in f.parts)
    return {f.name for f in files if text.encode() in f.read_bytes()}


def test_after_a_reboot_the_stack_is_back_with_its_schedules_and_keys(new_machine, project):
    machine = new_machine(home=HOME, RELAY_DECIDER="rules")
    supervisor = machine.home / "stack" / "supervisor.lock"
    with (
        ModelServer([runs("echo new > value.txt"), claims()]) as model,
        user_manager.booted(machine.user_home) as systemd,
    ):
        session = {"XDG_RUNTIME_DIR": systemd.variables["XDG_RUNTIME_DIR"]}
        installed = machine.json("service", "install", env=with_model(model) | session)
        unit = Path(installed["unit"]).name

        def is_run_by_systemd():
            return systemd.systemctl("show", "-P", "MainPID", unit) == supervisor.read_text()

        assert is_run_by_systemd()
        assert installed["saved"] == ["OPENAI_API_KEY"]
        assert files_with(KEY, machine.folder) == {"keys.json", "variables.json"}

        # A later command adds a secret. No command after it has that, or the key.
        del machine.variables["OPENAI_BASE_URL"]
        (project / "relay.toml").write_text('[secrets]\nchecks = ["SHOP_TOKEN"]\n')
        check = ("--check", 'grep -qx new value.txt && test "${#SHOP_TOKEN}" = 13')
        schedule = ("schedule", "add", "nightly", "Make it new.", *check, "--cron", "@yearly")
        machine.relay(*schedule, cwd=project, env={"SHOP_TOKEN": "token-of-shop"})
        eventually(lambda: "keys.json" in files_with("token-of-shop", machine.home / "machine"))

        # A shutdown deletes the stack's own copy of the keys.
        systemd.systemctl("stop", unit)
        assert files_with(KEY, machine.folder) == {"keys.json"}
        systemd.close()
        systemd.boot()
        eventually(is_run_by_systemd)
        machine.relay("schedule", "run", "nightly")
        eventually(lambda: machine.json("status")["workflows"][0]["state"] == "COMPLETED")
        assert (project / "value.txt").read_text() == "new\n"
        assert model.requests[0]["headers"]["authorization"] == f"Bearer {KEY}"

        # `down` holds, and keeps only what was installed. The next command starts the unit.
        machine.relay("down")
        assert systemd.systemctl("is-active", unit) == "inactive"
        assert not files_with("token-of-shop", machine.home / "machine")
        assert "not the saved ones" in machine.relay("doctor").stdout
        machine.relay("status")
        assert is_run_by_systemd()
        assert files_with(KEY, machine.home / "stack") == {"variables.json"}

        assert machine.json("service", "uninstall")["removed"]
        assert not list(machine.user_home.glob(".config/systemd/user/**/*.service"))
        assert not files_with(KEY, machine.folder)
        assert not machine.json("down")["stopped"]


def test_without_a_service_manager_nothing_is_installed(new_machine):
    machine = new_machine(OPENAI_API_KEY=KEY)
    refused = machine.relay("service", "install", code=1).stderr
    assert "Failed to connect to" in refused
    assert "have `relay service start` run at boot" in refused
    assert not files_with(KEY, machine.folder)
    assert not list(machine.user_home.rglob("*.service"))
