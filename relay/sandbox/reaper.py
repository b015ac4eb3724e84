"""Runs a program, and kills its descendants when it exits or the runner closes a pipe."""

import ctypes
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
MARK = "RELAY_REAPER"
LOOK_SECONDS = 1


class Adopted:
    """The descendants on Linux, where those that lose their parent become our children."""

    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def look(self) -> None:
        """None can get away, so none needs remembering."""

    def kill(self) -> None:
        while orphans := self._children():
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    def _children(self) -> list[int]:
        found = []
        for file in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int(file.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(file.parent.name))
        return found


class Tracked:
    """The descendants on macOS: those that were seen below us, and those that carry our mark."""

    def __init__(self) -> None:
        import psutil

        self._psutil, self._own = psutil, psutil.Process()
        self._seen: set[psutil.Process] = set()
        self._lock = threading.Lock()
        os.environ[MARK] = os.urandom(16).hex()

    def look(self) -> None:
        with self._lock:
            self._seen = {*filter(self._lives, self._seen), *self._own.children(recursive=True)}

    def kill(self) -> None:
        with self._lock:
            while found := set(filter(self._lives, (*self._seen, *self._marked()))):
                for process in list(found):
                    with suppress(self._psutil.Error):
                        found.update(process.children(recursive=True))
                self._seen = found
                for process in found:
                    with suppress(self._psutil.Error):
                        process.kill()

    def _marked(self) -> list[Any]:
        found = []
        for process in self._psutil.process_iter():
            with suppress(self._psutil.Error):
                is_younger = process.create_time() >= self._own.create_time()
                if is_younger and process.environ().get(MARK) == os.environ[MARK]:
                    found.append(process)
        return found

    def _lives(self, process: Any) -> bool:
        """False too for one that we may not signal, which we would wait for in vain."""
        with suppress(self._psutil.Error):
            process.send_signal(0)
            return bool(process != self._own and process.status() != self._psutil.STATUS_ZOMBIE)
        return False


def main(lifeline: int, passed: list[int], argv: list[str]) -> int:
    descendants = Adopted() if sys.platform == "linux" else Tracked()
    try:
        child = subprocess.Popen(argv, start_new_session=True, pass_fds=passed)
    except OSError as error:
        print(error, file=sys.stderr)
        return 127
    for descriptor in passed:
        os.close(descriptor)

    def kill_group() -> None:
        # macOS answers EPERM for a group that has only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    def wait_for_runner() -> None:
        runner, is_gone = select.poll(), False
        runner.register(lifeline, select.POLLIN)
        while not is_gone:
            is_gone = bool(runner.poll(LOOK_SECONDS * 1000))
            descendants.look()
        kill_group()

    threading.Thread(target=wait_for_runner, daemon=True).start()
    code = child.wait()
    kill_group()
    descendants.kill()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    lifeline, *passed = map(int, sys.argv[1].split(","))
    sys.exit(main(lifeline, passed, sys.argv[2:]))
