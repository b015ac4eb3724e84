"""Changes files in a working tree that a person may be editing: all or none, overwriting nothing.

No lock keeps an editor out, so a file can change after any look at it. It is therefore renamed
aside first and checked afterwards, and its successor is put in place by a call that fails if
the name is taken. What was moved aside is kept, since a program may still have it open.
"""

import json
import os
import secrets
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from enum import StrEnum
from pathlib import Path

from relay.base.files import create, move_to_free_name, remove, same_mount, sync, write_atomically
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import EXECUTABLE, LINK, Entry
from relay.workspace.working_tree import blocker, entry_at, entry_in_tree, is_folder

DISPLACED = ".relay-displaced"


class Phase(StrEnum):
    DRAFTING = "drafting"
    WRITING = "writing"
    WRITTEN = "written"
    UNDOING = "undoing"
    UNDONE = "undone"


@dataclass
class Transaction:
    """One try at a set of changes. Its `folder` has three parts, each laid out like the tree:

    `new` holds drafts that are not in place yet, `old` what was moved out of their way, and
    `undone` what an undo took out again. Without hard links, an undo copies files back,
    and keeps the originals as `copied-*`, since a program may have them open.
    """

    root: Path
    record: Path
    """The saved state. It is in Relay's home, so no workspace file can direct a recovery."""
    folder: Path
    delivery: str
    changes: list[Change]
    new_folders: list[str]
    expires: bool
    mounts: list[str]
    """Mount points above changed files, deepest first. Each gets its own folder like `folder`."""
    phase: Phase = Phase.DRAFTING

    @classmethod
    def begin(
        cls, root: Path, records: Path, delivery: str, changes: Sequence[Change], *, expires: bool
    ) -> "Transaction":
        name = secrets.token_hex(6)
        # Deletions go first, as one may free the name that an addition needs for a folder.
        ordered = sorted(changes, key=lambda change: change.new != NO_ENTRY)
        missing = sorted(above for above in _folders(changes) if not is_folder(root / above))
        folder = _displaced_folder(root) / name
        record, mounts = records / f"{name}.json", _mounts(root, changes)
        begun = cls(root, record, folder, delivery, ordered, missing, expires, mounts)
        records.mkdir(exist_ok=True)
        begun._enter(Phase.DRAFTING)
        return begun

    @classmethod
    def load(cls, root: Path, record: Path) -> "Transaction":
        saved = json.loads(record.read_bytes())
        changes = [Change(path, Entry(*old), Entry(*new)) for path, old, new in saved["changes"]]
        rest = saved["new_folders"], saved["expires"], saved["mounts"], Phase(saved["phase"])
        return cls(root, record, root / saved["folder"], saved["delivery"], changes, *rest)

    def write(self, read: Callable[[Entry], bytes]) -> list[str]:
        """Make the changes. Returns the paths that someone edited meanwhile: if any, `undo`."""
        for folder in self._all_folders():
            _make_ignored_folder(folder.parent)
            folder.mkdir(mode=0o700)
        for index, change in enumerate(self.changes):
            if change.new != NO_ENTRY:
                self._draft(change, read(change.new))
                # FAT and the like ignore chmod, so expect the mode that the draft really has.
                mode = entry_at(self.place("new", change.path)).mode
                self.changes[index] = replace(change, new=replace(change.new, mode=mode))
        self._enter(Phase.WRITING)
        for change in self.changes:
            if not self._put(change):
                return [change.path]
        if edited := [c.path for c in self.changes if self._is_edited(c) or self._old_is_edited(c)]:
            return edited
        self._commit()
        return []

    def undo(self) -> list[str]:
        """Put back all that can be without touching an edit. It is safe to repeat after a crash.

        Returns the paths that keep their change, or an edit that was made after it.
        """
        if self.phase is Phase.DRAFTING:
            with suppress(OSError):
                self.discard()
            return []
        with suppress(OSError):  # a full disk must not stop the undo
            self._enter(Phase.UNDOING)
        left = {change.path for change in self.changes}
        for change in reversed(self.changes):
            with suppress(OSError):
                if self._take_back(change):
                    left.remove(change.path)
        with suppress(OSError):  # then the next recovery repeats it
            self._finish(Phase.UNDONE, self.new_folders)
        return sorted(left)

    def recover(self) -> list[str]:
        """After a crash, keep the changes that were made, and return their paths.

        If the crash hid an edit, or came during an undo, all are undone instead.
        """
        if self.phase is Phase.WRITING:
            for change in self.changes:
                if self._is_copied(change):
                    self.place("new", change.path).unlink(missing_ok=True)
            written = {change.path for change in self.changes if self._is_written(change)}
            for change in self.changes:
                if change.path not in written:
                    self._take_back(change)
            if written.issuperset(self.displaced()) and not self.displaced_edits():
                self._commit()
                return sorted(written)
        self.undo()
        return []

    def discard(self) -> None:
        for folder in reversed(self._all_folders()):
            remove(folder)
        self.record.unlink()

    def place(self, part: str, path: str) -> Path:
        """Where `part` keeps the file for `path`: always on the same mount, as a rename needs."""
        return self.folder_for(path) / part / path

    def folder_for(self, path: str) -> Path:
        mount = next((mount for mount in self.mounts if path.startswith(f"{mount}/")), None)
        return self.root / mount / DISPLACED / self.folder.name if mount else self.folder

    def displaced(self) -> list[str]:
        """The paths whose previous file is in `old`."""
        paths = (change.path for change in self.changes if change.old != NO_ENTRY)
        return [path for path in paths if os.path.lexists(self.place("old", path))]

    def displaced_edits(self) -> list[Path]:
        """Moved files whose content is not what Relay expected, and so holds someone's edit."""
        return [
            file
            for change in self.changes
            for part, expected in (("old", change.old), ("undone", change.new))
            if expected != NO_ENTRY
            and entry_at(file := self.place(part, change.path)) not in (expected, NO_ENTRY)
        ]

    def _all_folders(self) -> list[Path]:
        return [self.folder, *(self.folder_for(f"{mount}/") for mount in self.mounts)]

    def _enter(self, phase: Phase) -> None:
        saved = {
            "folder": str(self.folder.relative_to(self.root)),
            "delivery": self.delivery,
            "changes": [(c.path, astuple(c.old), astuple(c.new)) for c in self.changes],
            "new_folders": self.new_folders,
            "expires": self.expires,
            "mounts": self.mounts,
            "phase": phase,
        }
        write_atomically(self.record, json.dumps(saved).encode())
        self.phase = phase

    def _draft(self, change: Change, data: bytes) -> None:
        draft, file = self.place("new", change.path), self.root / change.path
        draft.parent.mkdir(parents=True, exist_ok=True)
        if change.new.mode == LINK:
            return draft.symlink_to(os.fsdecode(data))
        draft.write_bytes(data)
        sync(draft)
        # A file keeps its permissions, but for the one bit that Git knows.
        mode = draft.stat().st_mode
        with suppress(FileNotFoundError, NotADirectoryError):
            mode = before if stat.S_ISREG(before := file.lstat().st_mode) else mode
        mode = mode | (mode & 0o444) >> 2 if change.new.mode == EXECUTABLE else mode & ~0o111
        return draft.chmod(stat.S_IMODE(mode))

    def _put(self, change: Change) -> bool:
        """Make one change, unless someone else has changed its path."""
        if entry_in_tree(self.root, change.path) != change.old:
            return False
        if change.old != NO_ENTRY and self._move_out(change.path, "old") != change.old:
            return False
        return change.new == NO_ENTRY or self._move_in("new", change.path)

    def _take_back(self, change: Change) -> bool:
        """Undo one change. Returns False if it stays in the tree."""
        path, undone = change.path, self.place("undone", change.path)
        if change.new != NO_ENTRY and self._is_written(change):
            if not (os.path.lexists(undone) or self._is_edited(change)):
                self._move_out(path, "undone")
            # An edit to Relay's version stays in the tree, or goes back there.
            if (taken := entry_at(undone)) != change.new:
                if taken != NO_ENTRY:
                    self._move_in("undone", path)
                return False
        if change.old != NO_ENTRY and os.path.lexists(self.place("old", path)):
            return self._move_in("old", path) or change.new != NO_ENTRY
        return True

    def _is_written(self, change: Change) -> bool:
        if change.new == NO_ENTRY:
            return os.path.lexists(self.place("old", change.path))
        draft = self.place("new", change.path)
        return not os.path.lexists(draft) or draft.lstat().st_nlink > 1

    def _is_copied(self, change: Change) -> bool:
        """Whether the tree has the new file, though a crash may have left its draft behind."""
        made_way = change.old == NO_ENTRY or os.path.lexists(self.place("old", change.path))
        return change.new != NO_ENTRY and made_way and not self._is_edited(change)

    def _is_edited(self, change: Change) -> bool:
        return entry_in_tree(self.root, change.path) != change.new

    def _old_is_edited(self, change: Change) -> bool:
        return change.old != NO_ENTRY and entry_at(self.place("old", change.path)) != change.old

    def _move_out(self, path: str, part: str) -> Entry:
        """Move a file from the tree into `part`, and return its entry.

        That may differ from what an earlier check saw.
        """
        aside = self.place(part, path)
        aside.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError, NotADirectoryError):
            (self.root / path).rename(aside)
        return entry_at(aside)

    def _move_in(self, part: str, path: str) -> bool:
        """Move a file from `part` into the tree.

        Returns False if anything but empty folders is in the way.
        """
        file = self.root / path
        if blocker(self.root, path):
            return False
        with suppress(OSError):
            for folder, _, _ in os.walk(file, topdown=False) if is_folder(file) else ():
                os.rmdir(folder)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            original = self.folder_for(path) / f"copied-{secrets.token_hex(4)}-{file.name[:50]}"
            move_to_free_name(
                self.place(part, path), file, keep_as=None if part == "new" else original
            )
        except (FileExistsError, NotADirectoryError):
            return False
        return True

    def _commit(self) -> None:
        self._finish(Phase.WRITTEN, _folders([c for c in self.changes if c.new == NO_ENTRY]))

    def _finish(self, phase: Phase, remove_if_empty: Sequence[str]) -> None:
        for above in sorted(remove_if_empty, reverse=True):
            with suppress(OSError):
                if not blocker(self.root, above):
                    (self.root / above).rmdir()
        for top in (self.root, *(folder / "old" for folder in self._all_folders())):
            for above in ("", *_folders(self.changes)):
                with suppress(FileNotFoundError, NotADirectoryError):
                    sync(top / above)
        self._enter(phase)
        for folder in self._all_folders():
            with suppress(OSError):
                remove(folder / "new")


def _folders(changes: Sequence[Change]) -> list[str]:
    return sorted({str(above) for c in changes for above in Path(c.path).parents[:-1]})


def _mounts(root: Path, changes: Sequence[Change]) -> list[str]:
    return [
        above
        for above in reversed(_folders(changes))
        if is_folder(folder := root / above)
        and not blocker(root, above)
        and not same_mount(folder, folder.parent)
    ]


def _displaced_folder(root: Path) -> Path:
    """Where to keep moved files: in `.git` if it is writable and on the workspace's mount."""
    git = root / ".git"
    hidden = is_folder(git) and os.access(git, os.W_OK) and same_mount(git, root)
    return git / "relay-displaced" if hidden else root / DISPLACED


def _make_ignored_folder(folder: Path) -> None:
    if not is_folder(folder):
        folder.mkdir()
    with suppress(FileExistsError):
        create(folder / ".gitignore", b"*\n")
