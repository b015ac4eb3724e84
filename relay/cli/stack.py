"""`relay up`, `relay down` and `relay service`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, get_args

import click
from redis import RedisError

from relay.base import logs
from relay.base.errors import Refused, Unavailable
from relay.base.settings import Settings
from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.ops.autostart import service as autostart
from relay.ops.autostart.managers import manager_of
from relay.ops.autostart.record import KeyStore
from relay.ops.stack import control
from relay.ops.stack.supervisor import role_argv, run_until_stopped, web_argv
from relay.store.redaction import Redactor
from relay.worker.once import work_off

service = click.Group("service", help="Run the stack after each reboot, or in the foreground.")
no_runner_option = click.option(
    "--no-runner", is_flag=True, help="Decide and deliver here, but run no agent."
)


@click.command()
@no_runner_option
@with_call
def up(call: Call, no_runner: bool) -> None:
    """Start the local stack, and keep it up until `relay down`. Unfinished workflows go on."""
    with call.connect(up=True, runner=not no_runner) as client:
        assert client.stack
        control.await_workers(client.stack)
        client.await_runner()
        home = str(client.settings.home.path)
        link = client.stack.dashboard()
        call.reply(
            {"ok": True, "home": home, "database": client.database.name, "dashboard": link},
            f"Relay is up in {home}\nDashboard: {link}",
        )


@click.command()
@with_call
def down(call: Call) -> None:
    """Stop the local stack. Agents save their work, and continue at the next `relay up`."""
    stopped = control.stop(call.settings(), terminal.note)
    call.reply(
        {"ok": True, "stopped": stopped}, "Relay is down." if stopped else "Relay was not up."
    )


def service_options(command: Callable[..., Any]) -> Callable[..., Any]:
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    for option in (
        click.option("--cwd", type=folder, help="The folder that a relative --db starts from."),
        click.option(
            "--poll", type=click.IntRange(min=10), metavar="MS", help="Time between sweeps."
        ),
        click.option("--model", help="The deciding model, for workflows that name none."),
    ):
        command = option(command)
    return command


@service.command()
@click.option("--role", type=click.Choice(["control", "beat"]), help="Only this, on given servers.")
@service_options
@with_call
def start(call: Call, role: str | None, **options: Any) -> None:
    """Run the whole stack, or one role, until it is interrupted."""
    settings = _settings(call, **options)
    if role:
        if not (settings.database_url and settings.redis_url):
            raise Refused("--role needs RELAY_DATABASE_URL and RELAY_REDIS_URL. Set both.")
        become(role, call, settings)
    redactor = Redactor()
    redactor.learn_environment(settings.environment())
    logs.configure("supervisor", settings.log_format, redactor.text)
    if not run_until_stopped(settings, runner=True, foreground=True):
        raise Refused(f"The stack in {settings.home.path} is already up. Run `relay down` first.")


@service.command()
@click.option(
    "--keys",
    type=click.Choice(get_args(KeyStore)),
    help="Where to save them. A keyring stays locked until you log in.  [default: file]",
)
@no_runner_option
@with_call
def install(call: Call, keys: KeyStore | None, no_runner: bool) -> None:
    """Start the stack now and after each reboot, with this shell's settings and keys."""
    settings = call.settings()
    installation, names = autostart.install(
        settings, keys, runner=not no_runner, notify=terminal.note
    )
    with call.connect(settings, up=True) as client:
        assert client.stack
        control.await_workers(client.stack)
    manager = manager_of(settings.home, installation)
    call.reply(
        {"ok": True, "unit": str(manager.file), "keys": installation.key_store, "saved": names},
        f"Relay is up, as the service {manager.file}\n{manager.when()}\n"
        f"Saved in a private {installation.key_store}: {', '.join(names) or 'no keys yet'}",
    )


@service.command()
@with_call
def uninstall(call: Call) -> None:
    """Stop the stack, and remove its service and the saved keys. The data stays."""
    removed = autostart.uninstall(call.settings(), terminal.note)
    call.reply(
        {"ok": True, "removed": removed},
        "The service is removed, and Relay is down." if removed else "No service is installed.",
    )


@service.command()
@service_options
@with_call
def once(call: Call, **options: Any) -> None:
    """Run the jobs that are due, then exit."""
    with call.connect(_settings(call, **options)) as client:
        jobs = work_off(client.engine)
    call.reply(
        {"ok": True, "jobs": jobs}, f"Nothing more is due. This command ran {jobs} of the jobs."
    )


def become(role: str, call: Call, settings: Settings) -> NoReturn:
    """Replace this process with a worker. Checks the servers first: a worker would just retry."""
    with call.connect(settings) as client:
        if client.stack:
            client.stack.keep_up.touch()  # or the servers could stop under an idle worker
        try:
            client.engine.leases.redis.ping()
        except RedisError as error:
            cause = client.engine.redactor.text(str(error))
            raise Unavailable(f"Redis does not answer ({cause}). Run `relay doctor`.") from None
        variables = control.worker_variables(client.settings)
    variables["RELAY_RUNNER_NAME"] = settings.runner_name or ""
    os.chdir("/")
    os.execve(role_argv(role)[0], role_argv(role), variables)


def become_web(call: Call, settings: Settings, *arguments: str) -> NoReturn:
    """Replace this process with `relay_web`, which serves Watch or the ingress."""
    argv = web_argv(*arguments, *["--json"] * call.json)
    variables = control.worker_variables(settings)
    os.chdir("/")
    os.execve(argv[0], argv, variables)


def _settings(call: Call, model: str | None, poll: int | None, cwd: Path | None) -> Settings:
    os.chdir(cwd or ".")
    return call.settings(GPT_RELAY_DECISION_MODEL=model, RELAY_SWEEP_MS=poll)
