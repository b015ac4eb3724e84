"""Copies objects out of the user's repository as they are, without compressing them again."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from relay.workspace.git import MANY_FILES, SUBMODULE, Git, GitFailed, Store, lines

PACK_OPTIONS = ("-q", "--window=0", "--compression=1", "--delta-base-offset", "--index-version=2")


def seed(store: Store, git: Git, paths: Collection[str]) -> None:
    """Give the store the blobs that the user's index has for `paths`, ahead of a snapshot.

    The snapshot still hashes each file, and stores those that turn out to differ.
    """
    if len(paths) < MANY_FILES or git.place.object_format != "sha1":
        return
    staged = (line.partition("\t") for line in git.names("ls-files", "-z", "--stage"))
    blobs = [head[7:47] for head, _, path in staged if path in paths and head[:6] != SUBMODULE]
    sample = blobs[:: len(blobs) // MANY_FILES + 1]  # Git is slow to find that one is missing
    answers = store.git.text("cat-file", "--batch-check=", stdin=lines(sample))
    if answers.count(" missing") * len(blobs) > MANY_FILES * len(sample):
        with suppress(GitFailed):  # the repository lacks one, or it is damaged
            _pack(store.git, git.place.objects, blobs, store.path / "objects/pack/pack")


def pack(git: Git, objects: list[str], folder: Path) -> Path:
    """Write a pack and its index into an empty folder, and nothing into the repository."""
    source = git.place.objects
    git = git.with_variables(GIT_OBJECT_DIRECTORY=str(folder))
    git = git.with_options("pack.packSizeLimit=0", "core.fsync=none")
    return folder / f"pack-{_pack(git, source, objects, folder / 'pack')}.pack"


def _pack(git: Git, source: Path, objects: list[str], prefix: Path) -> str:
    """Git compares each object with its checksum as it copies it."""
    quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(source))  # it may hold a colon
    git = git.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{quoted}"')
    return git.text("pack-objects", *PACK_OPTIONS, str(prefix), stdin=lines(objects))
