"""A user's machine: a fresh home, an empty environment, and the real `relay` command."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from relay.base.files import is_locked
from relay.cli import entry
from tests.support import forks
from tests.support.things import CLAUDE, CODEX, KEY, PATH, eventually

RELAY = str(Path(sys.executable).with_name("relay"))
PATIENCE = 150


class Machine:
    forks = False
    """Whether a command that is awaited skips the imports, unless the stack will run it."""

    def __init__(self, folder, home="relay home", **variables):
        self.folder, self.home = folder, folder / home
        self.user_home = folder / "user"
        self.user_home.mkdir(parents=True)
        self.prefix, self.program = [], RELAY
        self.variables = {
            "HOME": str(self.user_home),
            "PATH": PATH,
            "RELAY_HOME": str(self.home),
            "RELAY_CODEX_BIN": CODEX,
            "RELAY_CLAUDE_BIN": CLAUDE,
            "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
            "RELAY_LEASE_SECONDS": "4",
            "OPENAI_BASE_URL": "http://127.0.0.1:9/v1",
            **variables,
        }

    def start(self, *args, cwd=None, env=None):
        return subprocess.Popen(
            [*self.prefix, self.program, *map(str, args)],
            cwd=cwd or self.folder,
            env={**self.variables, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def relay(self, *args, code=0, stdin="", cwd=None, env=None):
        if self.forks and not self.prefix and not self._hands_over(args):
            argv, variables = list(map(str, (self.program, *args))), self.variables | (env or {})
            ended, stdout, stderr = forks.run(argv, cwd or self.folder, variables, stdin, PATIENCE)
        else:
            with self.start(*args, cwd=cwd, env=env) as process:
                try:
                    stdout, stderr = process.communicate(stdin, timeout=PATIENCE)
                finally:
                    process.kill()
            ended = process.returncode
        assert ended == code, f"{stdout}\n{stderr}\n{self.logs()}"
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    def _hands_over(self, args):
        return args and args[0] in entry.COMMANDS and (self.home / "stack/ready.json").exists()

    def json(self, *args, **options):
        return json.loads(self.relay(*args, "--json", **options).stdout)

    def logs(self):
        return "\n".join(f.read_text()[-1000:] for f in self.home.glob("stack/logs/*.log"))

    def stack(self):
        return family_of(int((self.home / "stack" / "supervisor.lock").read_text()))

    def pid_of(self, words):
        return next((pid for pid, arguments in self.stack().items() if words in arguments), None)

    def crash(self):
        """kill -9 of every process at once, as a power cut would."""
        pids = list(self.stack())
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        eventually(lambda: not any(map(is_alive, pids)))
        # The kernel takes a process's memory, and so its arguments, before it closes its files.
        eventually(lambda: not is_locked(self.home / "stack" / "supervisor.lock"))


def family_of(ancestor):
    """The ids of a process and of all that descends from it, with their arguments."""
    parents, arguments = {}, {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(folder.name)] = int(
                (folder / "stat").read_bytes().rpartition(b")")[2].split()[1]
            )
            arguments[int(folder.name)] = (
                (folder / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
            )
    family = [ancestor]
    for pid in family:
        family += [child for child, parent in parents.items() if parent == pid]
    return {pid: arguments[pid] for pid in family if arguments.get(pid)}


def is_alive(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())  # a zombie has none
    except OSError:
        return False


def with_model(server, decider="rules"):
    return {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{server.url}/v1", "RELAY_DECIDER": decider}


def with_claude(server):
    return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
