"""Saves the variables that commands gave the stack, in a private file or the system's keyring."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from relay.base.errors import Unavailable
from relay.base.files import locked, write_atomically
from relay.base.home import Home
from relay.ops.autostart import record
from relay.ops.autostart.record import KeyStore

KEYRING_SERVICE = "gpt-relay"
START_VARIABLE = "RELAY_START"
"""Differs for each start of the stack, so it is never saved."""


class Saved(BaseModel, frozen=True):
    installed: dict[str, str] = {}
    """As of `relay service install`."""
    latest: dict[str, str] = {}
    """As the stack last had them. `relay down` deletes these."""


class SavedKeys:
    def __init__(self, home: Home, store: KeyStore) -> None:
        self._home, self._store = home, store
        self._file = record.folder_of(home) / "keys.json"
        self._account = (KEYRING_SERVICE, str(home.path))

    def replace(self, variables: Mapping[str, str]) -> None:
        with self._locked():
            self._write(saved := Saved(installed=_without_start(variables)))
            if self._read() != saved:  # the library has a backend that stores nothing
                raise Unavailable("The system's keyring did not keep the keys.")

    def synchronise(self) -> str:
        """Give the stack the saved variables that it lacks, and save all that it then has.

        Returns the digest of the stack's variables as they were saved.
        """
        with self._locked():
            saved = self._read()
            self._home.hand_over({**saved.installed, **saved.latest}, keep=True)
            digest = self._home.variables_digest()  # first, so that a later change is not missed
            if (latest := _without_start(self._home.variables())) != saved.latest:
                self._write(Saved(installed=saved.installed, latest=latest))
            return digest

    def has_latest(self) -> bool:
        """False from `relay down` until the stack's next start."""
        with self._locked():
            return bool(self._read().latest)

    def forget_latest(self) -> None:
        with self._locked():
            self._write(Saved(installed=self._read().installed))

    def delete(self) -> None:
        with self._locked():
            if self._store == "file":
                self._file.unlink(missing_ok=True)
                return
            import keyring

            if keyring.get_password(*self._account) is not None:
                keyring.delete_password(*self._account)

    def _read(self) -> Saved:
        text = None
        if self._store == "file":
            with suppress(FileNotFoundError):
                text = self._file.read_text("utf-8")
        else:
            import keyring

            text = keyring.get_password(*self._account)
        try:
            return Saved.model_validate_json(text or "{}")
        except ValidationError:  # whose message would quote the keys
            raise Unavailable("The saved keys are damaged. Run `relay service install`.") from None

    def _write(self, saved: Saved) -> None:
        if self._store == "file":
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            write_atomically(self._file, saved.model_dump_json().encode(), 0o600)
        else:
            import keyring

            keyring.set_password(*self._account, saved.model_dump_json())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other writers out, and turn a failure of the store into a message."""
        with locked(self._home.machine / "keys.lock"):
            try:
                yield
            except Unavailable:
                raise
            except Exception as error:  # noqa: BLE001 - each keyring backend has its own errors
                place = self._file if self._store == "file" else "The system's keyring"
                raise Unavailable(f"{place} cannot be used: {error}") from None


def _without_start(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name != START_VARIABLE}


if __name__ == "__main__":  # as `KeySaver` runs it
    own_home = Home(Path(sys.argv[1]))
    try:
        if installation := record.installed(own_home):
            print(SavedKeys(own_home, installation.key_store).synchronise())
    except Unavailable as problem:
        print(problem)
        sys.exit(1)
