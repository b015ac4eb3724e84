"""Installs, removes and examines the unit that starts the stack."""

import os
import re
import sys
from contextlib import suppress

from relay.base.errors import Unavailable
from relay.base.files import remove
from relay.base.settings import KEY_VARIABLE, SECRET_VARIABLE, Settings
from relay.ops.autostart import record
from relay.ops.autostart.keys import SavedKeys
from relay.ops.autostart.managers import manager_of
from relay.ops.autostart.record import Installation, KeyStore
from relay.ops.stack import control
from relay.ops.stack.layout import Layout
from relay.store.redaction import SECRET_NAME

# Besides the settings. The rest of a shell's environment would be stale after a reboot.
KEPT = re.compile(
    r"RELAY_\w+|PATH|PYTHONPATH|LANG|LC_\w+|TZ|XDG_\w+_HOME|XDG_RUNTIME_DIR"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|PYTHON_KEYRING_BACKEND|GH_CONFIG_DIR"
)
KEYS_NOT_CHECKED = "The stack is down, so this checks your shell's keys and not the saved ones."


def install(
    settings: Settings, key_store: KeyStore | None, *, runner: bool, notify: control.Notify
) -> tuple[Installation, list[str]]:
    """Save the stack's variables and this command's, enable the unit, and stop a running stack.

    After `relay down` the stack has none, so the keys of an earlier installation are dropped.
    The next command starts the stack through the unit. If this fails, it goes on as it was.
    Also returns the names of the saved keys.
    """
    home, layout = settings.home, Layout(settings.home)
    with control.holding_start_lock(layout, notify):
        earlier = record.installed(home)
        if earlier:
            saved = SavedKeys(home, earlier.key_store)
            with suppress(Unavailable):  # this command is the way to replace damaged keys
                if layout.is_running() or saved.has_latest():
                    saved.synchronise()
        given = {**home.variables(), **control.variables_to_hand_over(settings)}
        installation = Installation(
            python=sys.executable,
            variables=_variables_at_start(settings, given),
            key_store=key_store or (earlier.key_store if earlier else "file"),
            runner=runner,
        )
        _enable(settings, installation, given, earlier)
        if layout.is_running():
            notify("Restarting the stack as a service. Unfinished work goes on.")
        control.stop_processes(layout, notify)
        home.variables_file.unlink(missing_ok=True)
        SavedKeys(home, installation.key_store).forget_latest()
        if earlier and earlier.key_store != installation.key_store:
            try:
                saved.delete()
            except Unavailable as error:  # which may be why the user leaves that store
                notify(f"The keys that were saved before are not deleted. {error}")
    return installation, sorted(set(filter(None, map(_key_name, given))))


def uninstall(settings: Settings, notify: control.Notify) -> bool:
    """Stop the stack, and remove the unit and the saved keys. Returns whether there was a unit."""
    home = settings.home
    if (installation := record.installed(home)) is None:
        return False
    control.stop(settings, notify)
    for step in (
        manager_of(home, installation).disable,
        SavedKeys(home, installation.key_store).delete,
    ):
        try:
            step()
        except Unavailable as error:
            notify(str(error))
    remove(record.folder_of(home))
    return True


def describe(settings: Settings) -> str:
    """For `relay doctor`. Raises Unavailable if the stack would not come back as it is now."""
    if (installation := record.installed(settings.home)) is None:
        return "none; `relay service install` brings the stack back after a reboot"
    manager = manager_of(settings.home, installation)
    if not manager.file.exists():
        raise Unavailable(f"{manager.file} is gone. Run `relay service install`.")
    if not installation.runs_this_relay:
        raise Unavailable(
            f"It runs another Relay, that of {installation.python}. Run `relay service install`."
        )
    layout = Layout(settings.home)
    if problem := layout.keys_problem():
        raise Unavailable(problem)
    found = f"{manager.file.name}, with keys in a {installation.key_store}. {manager.when()}"
    return found if layout.is_running() else f"{found} {KEYS_NOT_CHECKED}"


def _key_name(stored: str) -> str | None:
    """The user's name for a key, which Relay may have bound to a server or a project."""
    if bound := SECRET_VARIABLE.fullmatch(stored):
        return bound[1]
    return stored if SECRET_NAME.search(stored) and not KEY_VARIABLE.fullmatch(stored) else None


def _variables_at_start(settings: Settings, given: dict[str, str]) -> dict[str, str]:
    own = {**os.environ, **control.worker_variables(settings)}
    del own["RELAY_RUNNER_NAME"]
    return {
        name: value
        for name, value in own.items()
        if (KEPT.fullmatch(name) or name in settings.variables())
        and not (name in given and SECRET_NAME.search(name))
    }


def _enable(
    settings: Settings,
    installation: Installation,
    given: dict[str, str],
    earlier: Installation | None,
) -> None:
    """A first installation that fails leaves nothing behind."""
    home = settings.home
    manager = manager_of(home, installation)
    try:
        manager.enable()
    except Unavailable as error:
        if not earlier:
            manager.file.unlink(missing_ok=True)
        raise Unavailable(
            f"{error} Where there is no service manager for your user, as in a container, "
            "have `relay service start` run at boot."
        ) from None
    try:
        SavedKeys(home, installation.key_store).replace(given)
    except Unavailable as error:
        if not earlier:
            manager.disable()
        raise Unavailable(f"{error} `--keys file` needs no keyring.") from None
    installation.write(home)
