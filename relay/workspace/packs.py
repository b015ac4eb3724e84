"""Moves trees between machines through Postgres, each as a Git pack of what its parent lacks."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from sqlalchemy import Connection, func, select, update
from sqlalchemy.dialects.postgresql import insert

from relay.base import limits
from relay.base.errors import NotFound
from relay.contracts.spec import Origin
from relay.store.database import Database
from relay.store.tables import packs, trees
from relay.workspace.git import MANY_FILES, Store
from relay.workspace.snapshot import remember, state_folder

PART = 8 * limits.MIB
LONGEST_CHAIN = 200  # past this a tree is stored whole, which bounds a new runner's first fetch


def upload_origin(database: Database, store: Store, origin: Origin, earlier: str | None) -> None:
    """Store all that a runner needs of an origin. `earlier` is a tree that is much like its own."""
    with ThreadPoolExecutor(1) as pool:
        if earlier is None and origin.layout:  # a head start, whose failure is met again below
            pool.submit(upload_layout, database, store, Path(origin.root), origin.layout.tree)
        upload(database, store, origin.tree, earlier)
    if origin.layout:
        if origin.layout.snapshot != origin.tree:
            upload(database, store, origin.layout.snapshot, origin.tree)
        upload_layout(database, store, Path(origin.root), origin.layout.tree)
    for tests in filter(None, (origin.hidden_tree, origin.pinned_tree)):
        upload(database, store, tests, None)


def upload(database: Database, store: Store, tree: str, parent: str | None) -> None:
    """Store a tree. Call this before writing any row that names it."""
    store.mark_whole(tree)
    with database.autocommit() as connection:
        if _depth(connection, tree) is not None:
            return
        depth = _depth(connection, parent) if parent and store.has(parent) else None
    if depth is None or depth >= LONGEST_CHAIN:
        parent, depth = None, -1
    with tempfile.TemporaryFile(dir=store.path / "tmp") as pack:
        wanted = f"{tree}\n^{parent}\n" if parent else f"{tree}\n"
        store.git.run(
            "pack-objects",
            "--revs",
            "--stdout",
            "-q",
            "--window=0",
            stdin=wanted.encode(),
            stdout=pack,
        )
        pack.seek(0)
        with database.begin() as connection:
            row = insert(trees).values(tree=tree, parent=parent, depth=depth + 1)
            used = row.on_conflict_do_update(index_elements=["tree"], set_={"used_at": func.now()})
            if connection.scalar(used.returning(trees.c.used_at == trees.c.created_at)):
                for part, data in enumerate(iter(lambda: pack.read(PART), b"")):
                    connection.execute(insert(packs).values(tree=tree, part=part, data=data))


def upload_layout(database: Database, store: Store, root: Path, tree: str) -> None:
    """Store a layout as what the last one that was stored for this workspace lacks."""
    last = state_folder(store, root) / "uploaded-layout"
    upload(database, store, tree, last.read_text() if last.exists() else None)
    remember(last, tree)


def download(database: Database, store: Store, tree: str) -> None:
    """Fetch what this store lacks of a tree. Git hashes every object again as it arrives."""
    missing: list[str] = []
    link: str | None = tree
    while link and not store.has(link) and link not in missing:
        missing.append(link)
        with database.begin() as connection:
            row = connection.execute(select(trees.c.parent).where(trees.c.tree == link)).first()
        if row is None:
            raise NotFound(f"The tree {link} is not in the database.")
        link = row.parent
    for link in reversed(missing):
        with tempfile.TemporaryFile(dir=store.path / "tmp") as pack:
            part = 0
            while data := _part(database, link, part):
                pack.write(data)
                part += 1
            _add_pack(store, pack)
        store.mark_whole(link)


def _add_pack(store: Store, pack: IO[bytes]) -> None:
    """Unpack a small one, as `git fetch` does. Each pack that is kept slows every Git command."""
    size = pack.tell()
    pack.seek(0)
    object_count = int.from_bytes(os.pread(pack.fileno(), 4, 8))  # see gitformat-pack(5)
    is_small = size < PART and object_count < MANY_FILES
    store.git.run(*("unpack-objects", "-q") if is_small else ("index-pack", "--stdin"), stdin=pack)


def _depth(connection: Connection, tree: str) -> int | None:
    """The number of a stored tree's ancestors, or None if it is not stored.

    Also marks the tree as used, so that it is not pruned or discarded before a row names it.
    """
    used = update(trees).where(trees.c.tree == tree).values(used_at=func.now())
    depth: int | None = connection.scalar(used.returning(trees.c.depth))
    return depth


def _part(database: Database, tree: str, part: int) -> bytes | None:
    query = select(packs.c.data).where(packs.c.tree == tree, packs.c.part == part)
    with database.begin() as connection:
        data: bytes | None = connection.scalar(query)
    return data
