"""Prepares the folders and variables of a sandbox that confines, but cannot mount."""

from pathlib import Path

from relay.base import system
from relay.sandbox import exposure, lending, unmounted
from relay.sandbox.lending import Method
from relay.sandbox.spec import SandboxSpec
from relay.sandbox.stores import LOCATION_VARIABLES, PNPM_STORE_VARIABLES


def lay_out(sandbox_spec: SandboxSpec) -> tuple[list[Path], list[Path]]:
    """Put links and copies in place of mounts. Returns what may be read, and what written."""
    copy, top = sandbox_spec.copy, sandbox_spec.top
    original_top = unmounted.original_top(sandbox_spec)
    shared = [p for p in sandbox_spec.readable if not p.is_relative_to(sandbox_spec.workspace)]
    readable = [copy, *shared, *sandbox_spec.read_only_mounts.values()]
    writable = [sandbox_spec.folder(name) for name in ("home", "state", "elsewhere")]
    if sandbox_spec.workspace not in sandbox_spec.read_only_mounts:
        # Each is named, so that none on the way to the copy can be replaced with a link.
        writable += [f for f in (*reversed(copy.parents), copy) if f.is_relative_to(top)]
    writable += filter(None, [sandbox_spec.login_folder])
    links = dict(sandbox_spec.read_only_mounts)
    for place, lent in sandbox_spec.lent.items():
        method = _lend(sandbox_spec, place)
        if method is Method.PRIVATE:
            links[place] = lending.private_folder(sandbox_spec, place)
            writable.append(links[place])
        elif method is Method.READ_ONLY:
            links[place] = lent.top
            readable.append(lent.top)
    for path in shared:  # for what names them as ~/.pyenv or the like
        if sandbox_spec.user_home in path.parents and not path.is_relative_to(original_top):
            links.setdefault(path, path)
    for place, source in links.items():
        if link := unmounted.make_room(sandbox_spec, place):
            link.symlink_to(source)
    return readable, writable


def _lend(sandbox_spec: SandboxSpec, place: Path) -> Method:
    """Copy a lent folder as where there are no overlays, unless an earlier command has."""
    for file in sandbox_spec.key_files:
        exposure.require_hidden(file, [(sandbox_spec.lent[place].top, place)])
    private = lending.private_folder(sandbox_spec, place)
    is_new = not private.exists()
    method = lending.prepare(sandbox_spec, place, can_overlay=lambda: False)
    if is_new and method is not Method.READ_ONLY:
        copied = lending.in_copy(sandbox_spec, place) if method is Method.IN_COPY else private
        unmounted.relocate(sandbox_spec, place, copied)
    return method


def variables(sandbox_spec: SandboxSpec, temporary: Path) -> dict[str, str]:
    given = sandbox_spec.variables
    names = (*LOCATION_VARIABLES, *PNPM_STORE_VARIABLES)
    stores = {name: Path(given[name]) for name in names if name in given}
    instead_of_tmp = {"TMPPREFIX": f"{temporary}/zsh", "CLAUDE_CODE_TMPDIR": str(temporary)}
    return {
        **unmounted.variables(sandbox_spec, temporary),
        **{name: str(unmounted.located(sandbox_spec, place)) for name, place in stores.items()},
        **(instead_of_tmp if system.MACOS else {}),
    }
