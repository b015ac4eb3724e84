"""Runs the `oracle` command, which asks a model through its API or through a browser."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from relay.base import limits
from relay.base.errors import NoAnswer, Unavailable
from relay.contracts.conversation import Mark, Thread
from relay.contracts.values import clip, tail
from relay.sandbox.bare import reaped
from relay.sandbox.process import Output, TimedOut, Watchdog
from relay.transports.base import Attachment, Reply, Turn, write_attachments
from relay.transports.oracle import PROGRAM

INSTALL = "Run `npm install -g @steipete/oracle` (Node 24 or later), or set GPT_CONTROL_ORACLE."
TIMEOUT_SECONDS = 1200
VERSION_SECONDS = 20
# `--file` splits at commas, expands globs, and trims its value.
UNSAFE_IN_NAME = re.compile(r"[,*?\[\]{}()!|\\]|\s$")
# Oracle would take these, in its working folder, for its own settings.
SETTINGS_FILES = (".env", ".oracle")

_versions: dict[tuple[tuple[str, int], ...], str] = {}


class Oracle:
    def __init__(self, engine: Literal["api", "browser"], variables: Mapping[str, str]) -> None:
        self._engine, self._variables = engine, variables

    def version(self) -> str:
        argv = self._argv()
        key = tuple((w, os.stat(w).st_mtime_ns if os.path.isfile(w) else 0) for w in argv)
        if key not in _versions:
            _versions[key] = self._read_version(argv)
        return _versions[key]

    def ask(self, turn: Turn) -> Reply:
        argv, seconds = self._argv(), turn.timeout or TIMEOUT_SECONDS
        watchdog = Watchdog(seconds, stopped=turn.stopped)
        names = _safe_names(turn.attachments)
        copies = [replace(file, name=names[file.name]) for file in turn.attachments]
        with TemporaryDirectory(prefix="relay-oracle-") as temporary:
            folder, answer = Path(temporary, "files"), Path(temporary, "answer.md")
            folder.mkdir()
            write_attachments(copies, folder)
            argv += [*self._options(turn, seconds, answer), *_file_options(copies)]
            watchdog.check()
            turn.record(None, Mark())
            try:
                code, said = self._run(argv, folder, turn.prompt + _renaming_note(names), watchdog)
            except TimedOut as error:
                raise NoAnswer(f"Oracle gave no answer. {error} Allow it more time.") from None
            text = answer.read_text("utf-8", "replace") if answer.is_file() else ""
        text = text.removesuffix("\n")
        if code or not text.strip():
            ending = f"exited with {code}" if code else "wrote no answer"
            errors = "\n".join(re.findall(r"(?m)^ERROR: (.+)", said))  # the rest is banner and tips
            raise NoAnswer(f"Oracle {ending}. It said: {tail(errors or said, 1000)}", text=text)
        return Reply(text=text, model=turn.model if self._engine == "api" else None)

    def abandon(self, thread: Thread | None, mark: Mark) -> None:
        """Nothing is left to stop: the program ends with the turn."""

    def _argv(self) -> list[str]:
        try:
            words = shlex.split(self._variables.get(PROGRAM.variable, ""))
        except ValueError as error:
            raise Unavailable(f"{PROGRAM.variable}: {error}. Mend its quoting.") from None
        name, *arguments = words or [PROGRAM.default]
        if not (program := shutil.which(name, path=self._variables.get("PATH", os.defpath))):
            raise Unavailable(f"Oracle is not installed: there is no `{name}`. {INSTALL}")
        return [os.path.abspath(program), *arguments]

    def _options(self, turn: Turn, seconds: float, answer: Path) -> list[str]:
        limit = "--timeout" if self._engine == "api" else "--browser-timeout"
        return [
            *("--engine", self._engine, "--prompt", "-", "--write-output", str(answer)),
            # Without --wait, a Pro model is paid for and its answer is never seen.
            *("--wait", "--no-notify", limit, f"{math.ceil(seconds)}s"),
            # A run that was killed still counts as running, and would block the same prompt.
            "--force",
            *(("--model", turn.model) if turn.model else ()),
        ]

    def _read_version(self, argv: list[str]) -> str:
        with TemporaryDirectory(prefix="relay-oracle-") as folder:
            try:
                watchdog = Watchdog(VERSION_SECONDS)
                code, said = self._run([*argv, "--version"], Path(folder), "", watchdog)
            except TimedOut as error:
                code, said = 1, str(error)
        if code or not said:
            raise Unavailable(f"`oracle --version` fails: {tail(said, 500)} {INSTALL}")
        return clip(said.splitlines()[-1], 100)

    def _run(self, argv: list[str], folder: Path, text: str, watchdog: Watchdog) -> tuple[int, str]:
        output = Output(16 * limits.KIB)
        # A detached worker would leave the process group, and so outlive a cancelled run.
        variables = {**self._variables, "ORACLE_NO_DETACH": "1", "NO_COLOR": "1"}
        with reaped(argv, folder, variables, merge_stderr=True) as process:
            process.send(text.encode(), last=True)
            for chunk in process.chunks(watchdog):
                output.add(chunk)
        return process.exit_code or 0, output.text().strip()


def _safe_names(attachments: Sequence[Attachment]) -> dict[str, str]:
    """For each file, a name of its own that Oracle takes literally."""
    names: dict[str, str] = {}
    originals = dict.fromkeys(file.name for file in attachments)
    for name in originals:
        safe = UNSAFE_IN_NAME.sub("_", name.lstrip("/"))
        while (
            safe.lower().startswith(SETTINGS_FILES)
            or safe in names.values()
            or (safe != name and safe in originals)
        ):
            safe = f"_{safe}"
        names[name] = safe
    return names


def _file_options(copies: Sequence[Attachment]) -> list[str]:
    if not copies:
        return []
    largest = max(limits.MIB, *(len(file.data) for file in copies))
    files = dict.fromkeys(f"./{file.name}" for file in copies)
    return ["--max-file-size-bytes", str(largest), *(w for f in files for w in ("--file", f))]


def _renaming_note(names: Mapping[str, str]) -> str:
    lines = [f"\n- {name} is attached as {safe}" for name, safe in names.items() if name != safe]
    return "\n\nCite these files by their first name here:" + "".join(lines) if lines else ""
