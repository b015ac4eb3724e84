"""Puts the readers' hooks where a check's programs will load them."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from relay.proof.readers.reader import ObservedRun, Setup
from relay.sandbox.spec import SHELL, SandboxSpec, View

HOOKS = Path(__file__).with_name("hooks")
# Hooks record only where this is set. A runner removes it, so that its tests' runners do not.
WORKSPACE = "RELAY_TESTS_WORKSPACE"


def copy_hooks(language: str, run: ObservedRun, place: str) -> Path:
    """Copy a language's hooks into the run's folder. Returns where the check sees them."""
    (run.folder / place).mkdir(parents=True)
    for file in filter(Path.is_file, (HOOKS / language).iterdir()):
        (run.folder / place / file.name).write_bytes(file.read_bytes())
    return run.folder_inside / place


def with_hooks(
    sandbox_spec: SandboxSpec, view: View, run: ObservedRun, setups: Sequence[Setup]
) -> SandboxSpec:
    """The same sandbox, with the hooks in its variables and the launchers on its PATH."""
    if ":" in str(run.folder_inside):  # no list of paths can name it
        return sandbox_spec
    variables = {**sandbox_spec.variables, WORKSPACE: str(view.workdir)}
    for hook in (setup.hook for setup in setups if setup.hook):
        entries = filter(None, (hook.entry, variables.get(hook.variable)))
        variables[hook.variable] = hook.separator.join(entries)
    if SHELL.endswith("bash") and "PATH" in variables:
        _write_launchers(run, setups, list(_program_folders(sandbox_spec, view)))
        variables["PATH"] = f"{run.folder_inside / 'bin'}:{variables['PATH']}"
    return replace(sandbox_spec, variables=variables)


def _program_folders(sandbox_spec: SandboxSpec, view: View) -> Iterator[tuple[Path, Path]]:
    """Each folder on the check's PATH: where it is on this machine, and where the check sees it."""
    lent = {place: folder.top for place, folder in sandbox_spec.lent.items()}
    mounts = {**sandbox_spec.read_only_mounts, **lent, sandbox_spec.workspace: sandbox_spec.copy}
    for folder in map(Path, sandbox_spec.variables["PATH"].split(":")):
        place = next(filter(folder.is_relative_to, mounts), None)
        source = mounts[place] / folder.relative_to(place) if place else folder
        own = folder.is_relative_to(sandbox_spec.workspace)
        yield source, view.workdir / folder.relative_to(sandbox_spec.workspace) if own else folder


def _write_launchers(
    run: ObservedRun, setups: Sequence[Setup], folders: Sequence[tuple[Path, Path]]
) -> None:
    """Only for programs that exist, since a check may ask whether they do."""
    (run.folder / "bin").mkdir()
    for setup in setups:
        for program in setup.programs:
            found = (seen for at, seen in folders if os.access(f"{at}/{program}", os.X_OK))
            if found_in := next(found, None):
                launcher = run.folder / "bin" / program
                launcher.write_bytes(os.fsencode(_launcher(run, setup, program, found_in)))
                launcher.chmod(0o755)
                if not os.access(launcher, os.X_OK):  # the file system is mounted noexec
                    launcher.unlink()


def _launcher(run: ObservedRun, setup: Setup, program: str, found_in: Path) -> str:
    hook = setup.hook
    keep = shlex.join(["keep", hook.variable, hook.entry, hook.separator]) if hook else ":"
    return "\n".join(
        [
            f"#!{SHELL} -p",  # -p: take no options, functions or start-up file from the check
            f"relay_shims={shlex.quote(str(run.folder_inside / 'bin'))}",
            f"relay_program={program} relay_found_in={shlex.quote(str(found_in))}",
            f"prepare() {{\n{keep}\n{setup.script}\n}}",
            (HOOKS / "launcher.sh").read_text(),
        ]
    )
