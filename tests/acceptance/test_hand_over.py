"""A command that the stack runs behaves as it would in the process that the user started."""

import os
import pty
import re
import resource
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.gate import APPEND, TASK, held_at
from tests.support.machine import RELAY, is_alive
from tests.support.things import eventually, git, write

SHOW_IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}


def imported(machine, *prefix):
    """The packages that `relay status` loads in the process that the user started."""
    done = subprocess.run(
        [*prefix, RELAY, "status"], env=machine.variables | SHOW_IMPORTS, capture_output=True
    )
    assert (done.returncode, done.stdout[:4]) == (0, b"Home"), done.stderr
    lines = done.stderr.decode().splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def is_handed_over(machine, *prefix):
    return "sqlalchemy" not in imported(machine, *prefix)


@contextmanager
def following(machine, run_id, *prefix):
    """Yields the process that the user started, and the one that runs its command."""
    eventually(lambda: machine.pid_of("relay-command") is None)
    argv, pipes = [*prefix, RELAY, "watch", run_id, "--follow"], subprocess.PIPE
    with subprocess.Popen(argv, env=machine.variables, stdout=pipes, stderr=pipes) as process:
        try:
            assert process.stdout.readline()
            yield process, psutil.Process(machine.pid_of("relay-command"))
        finally:
            process.kill()


def test_the_program_imports_only_the_standard_library(machine):
    at_any_start = subprocess.run([sys.executable, "-c", ""], env=SHOW_IMPORTS, capture_output=True)
    others = imported(machine) - sys.stdlib_module_names - {"relay"}
    assert [name for name in others if name not in at_any_start.stderr.decode()] in ([], ["org"])


@pytest.mark.parametrize(
    "line",
    [
        "$RELAY diff last",
        "$RELAY watch last --json",
        "TZ=Asia/Kathmandu $RELAY watch last",
        "PYTHONIOENCODING=latin-1 $RELAY list",
        "$RELAY list --no-such-flag",
        "$RELAY watch W-none --json",
        "$RELAY watch $'\\xff'",
        "RELAY_SLOTS=many $RELAY status",
        "$RELAY watch last &> /dev/full; echo $?",
        "$RELAY list <&-",
        "printf '\\377' | $RELAY steer last -",
        "$RELAY run --dry-run --batch <(echo One)",
        "mkdir gone; cd gone; rmdir ../gone; $RELAY run Fix",
        "COMP_WORDS='relay di' COMP_CWORD=1 _RELAY_COMPLETE=bash_complete $RELAY",
    ],
)
def test_output_and_exit_code_are_the_same_in_either_process(machine, done, tmp_path, line):
    here = write(tmp_path, {"relay": "from relay.cli.main import main; main()"}) / "relay"
    results = [
        subprocess.run(
            ["bash", "-c", line],
            cwd=done,
            env=machine.variables | {"RELAY": program, "RELAY_USER": "same"},
            capture_output=True,
        )
        for program in (RELAY, f"{sys.executable} {here}")
    ]
    handed, own = ((each.returncode, each.stdout, each.stderr) for each in results)
    assert handed == own
    assert handed[1:] != (b"", b"")


@pytest.fixture(scope="module")
def done(machine, tmp_path_factory):
    """A project with one finished workflow, whose objective came through a pipe."""
    project = write(tmp_path_factory.mktemp("done"), {"notes.txt": "notes\n"})
    task = ("run", "-", *TASK[2:], "--command", APPEND)
    view = machine.json(*task, stdin="Ajouté", cwd=project, env={"RELAY_USER": "same"})
    assert (view["workflow"]["objective"], view["workflow"]["person"]) == ("Ajouté", "same")
    return project


def test_it_has_the_callers_umask_limits_and_priority(machine, project, gate):
    shell = ("sh", "-c", 'umask 027; ulimit -S -n 200; exec nice -n 3 "$@"', "sh")
    with following(machine, held_at(gate, machine, project), *shell) as (process, fork):
        assert "Umask:\t0027" in Path(f"/proc/{fork.pid}/status").read_text()
        assert fork.rlimit(resource.RLIMIT_NOFILE)[0] == 200
        assert fork.nice() == psutil.Process(process.pid).nice() > os.nice(0)


def test_signals_reach_it_and_it_dies_with_its_caller(machine, project, gate):
    run_id = held_at(gate, machine, project)
    for number, code, said in (
        (signal.SIGINT, 130, b"Detached"),
        (signal.SIGTERM, -signal.SIGTERM, b""),
        (signal.SIGHUP, -signal.SIGHUP, b""),
        (signal.SIGKILL, -signal.SIGKILL, b""),
    ):
        with following(machine, run_id) as (process, fork):
            process.send_signal(number)
            assert process.communicate()[1].strip()[:8] == said  # once both have closed the pipes
            assert process.returncode == code
            eventually(lambda fork=fork: not is_alive(fork.pid))
    with following(machine, run_id) as (process, fork):
        fork.kill()
        assert b"was killed. What it had submitted is kept" in process.communicate()[1]
        assert process.returncode == 1
    with following(machine, run_id, "nohup") as (process, _):
        process.send_signal(signal.SIGHUP)
        gate.open.set()
        assert b"COMPLETED" in process.communicate()[0]
        assert process.returncode == 0


class Shell:
    """An interactive bash, with job control, on a terminal of its own."""

    def __init__(self, keyboard):
        self.keyboard, self.screen = keyboard, b""

    def type(self, keys, *, until):
        os.write(self.keyboard, keys.encode())
        while until.encode() not in self.screen:
            assert select.select([self.keyboard], [], [], 60)[0], self.screen
            self.screen += os.read(self.keyboard, 4096)
        shown, _, self.screen = self.screen.partition(until.encode())
        return shown


@pytest.fixture
def shell(machine, project):
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    argv = ["setsid", "--ctty", "bash", "--norc", "-b", "-i"]
    variables = machine.variables | {"relay": RELAY, "PS1": "ready> "}
    with subprocess.Popen(argv, cwd=project, env=variables, **streams) as bash:
        os.close(terminal)
        try:
            made = Shell(keyboard)
            made.type("", until="ready> ")
            yield made
        finally:
            os.close(keyboard)
            bash.kill()


def test_a_job_in_the_background_takes_no_input_and_ctrl_z_stops_it(machine, project, shell):
    eventually(lambda: machine.pid_of("relay-command") is None)
    task = "$relay run Fix --command 'echo new > value.txt' --needs network --check :"
    shell.type(f"{task} &\n", until="Stopped")  # at its question
    shell.type("echo $((6 * 7))\n", until="42")
    shell.type("fg\n", until="Grant it?")
    fork = psutil.Process(machine.pid_of("relay-command"))
    shell.type("\x1a", until="Stopped")
    eventually(lambda: fork.status() == psutil.STATUS_STOPPED)
    shell.type("fg\n", until="--check :")
    shell.type("y\n", until="COMPLETED")
    shell.type("echo code $?\n", until="code 0")
    assert (project / "value.txt").read_text() == "new\n"


@pytest.mark.parametrize(("value", "is_coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colours_unless_the_user_wants_none(done, shell, value, is_coloured):
    line = f"cd {done}; RELAY_USER=same NO_COLOR={value} $relay watch last; echo EN''D\n"
    shown = shell.type(line, until="END")
    assert b"COMPLETED" in shown
    assert bool(re.search(rb"\x1b\[\d+m", shown)) == is_coloured


def test_ssh_can_ask_on_the_terminal(project, shell, tmp_path):
    ask = 'printf Passphrase: > /dev/tty; read word < /dev/tty; echo "wrong: $word" >&2; exit 255'
    (ssh := write(tmp_path, {"ssh": f"#!/bin/sh\n{ask}\n"}) / "ssh").chmod(0o755)
    git(project, "remote", "add", "origin", "git@127.0.0.1:acme/shop.git")
    variables = (
        f"GIT_SSH={ssh} GIT_SSH_VARIANT=simple RELAY_GITHUB_API_URL=http://127.0.0.1:9/api/v3"
    )
    shell.type(f"{variables} $relay run Fix --deliver pr\n", until="Passphrase:")
    shell.type("sesame\n", until="wrong: sesame")


@pytest.mark.parametrize(
    "confined",
    [
        ("setpriv", "--no-new-privs"),
        ("unshare", "--map-current-user", "--net"),
        ("prlimit", "--nofile=16"),
    ],
)
def test_a_confined_command_stays_in_its_own_process(machine, confined):
    assert is_handed_over(machine, "env")
    assert not is_handed_over(machine, *confined)


def test_so_does_one_with_another_import_path(machine, tmp_path):
    assert not is_handed_over(machine, "env", f"PYTHONPATH={tmp_path}")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_another_users_socket_is_told_nothing(new_machine):
    machine = new_machine()
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/commands.sock")
        os.seteuid(65534)
        try:
            listener.listen()  # which is when the kernel notes the owner
        finally:
            os.seteuid(0)
        write(machine.home, {"stack/sockets": folder})
        with machine.start("status", "--help") as command, listener.accept()[0] as connection:
            with suppress(BrokenPipeError):
                connection.send(b"a greeting that would fail to unpickle")
            assert command.communicate()[0].startswith("Usage")


def test_a_stack_that_is_frozen_upgraded_or_stopped(new_machine, project, gate, tmp_path):
    site = write(tmp_path / "site", {"sitecustomize.py": ""})
    machine = new_machine(PYTHONPATH=str(site))
    machine.relay("up", env={"RELAY_USER": "starter"})
    run_id = held_at(gate, machine, project)
    assert machine.json("status")["workflows"][0]["person"] != "starter"

    supervisor = psutil.Process(machine.pid_of("supervisor"))
    assert supervisor.num_threads() == 1  # or a fork could inherit a lock that nobody releases
    supervisor.suspend()
    try:
        assert not is_handed_over(machine)
    finally:
        supervisor.resume()

    (package := site / "plugin-1.0.dist-info").mkdir()
    assert not is_handed_over(machine)
    package.rmdir()

    with following(machine, run_id) as (process, _):
        write(site, {"sitecustomize.py": "import os; os.write(2, b'the new code\\n')"})
        assert not is_handed_over(machine)
        os.kill(machine.pid_of("relay_tasks control"), signal.SIGKILL)
        eventually(lambda: "the new code" in (machine.home / "stack/logs/control.log").read_text())
        machine.relay("down")
        assert b"is kept, and goes on after `relay up`" in process.communicate()[1]
