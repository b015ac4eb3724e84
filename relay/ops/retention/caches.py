"""Prunes one machine's copies, caches and object store, safely while jobs use them."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from relay.base.files import is_locked, locked, remove
from relay.base.home import Home
from relay.ops.retention.records import ENDED, GRACE, trees_named
from relay.ops.retention.report import PruneReport
from relay.store.database import Database
from relay.workspace.git import Git, GitFailed, Store, store_of


def prune(
    database: Database, home: Home, age: timedelta, report: PruneReport, *, dry_run: bool = False
) -> None:
    now = time.time()
    cutoff = now - age.total_seconds()
    copies = [lock for lock in home.cache.glob("copies/*/*/lock") if _last_used(lock) < cutoff]
    report.copies += sum(_clear_if_unused(lock, cutoff, dry_run) for lock in copies)
    # A job uses a setup cache without locking it, but only after it has locked a copy.
    setup_cutoff = min([cutoff, *(_last_used(lock) for lock in copies if is_locked(lock))])
    setups = home.cache.glob("setup/*/lock")
    report.setup_caches += sum(_clear_if_unused(lock, setup_cutoff, dry_run) for lock in setups)
    builds = home.cache.glob("builds/*/lock")
    report.setup_caches += sum(_clear_if_unused(lock, cutoff, dry_run) for lock in builds)
    unused = min(cutoff, now - GRACE.total_seconds())
    report.cached_trees += _prune_store(database, store_of(home), unused, dry_run)


def _last_used(path: Path) -> float:
    return path.stat().st_mtime


def _clear_if_unused(lock: Path, cutoff: float, dry_run: bool) -> bool:
    """Empty the lock's folder, unless it is locked or was used since `cutoff`.

    Returns whether there was anything to remove. The lock file stays, as a job may have it open.
    """
    with suppress(BlockingIOError), locked(lock, wait=False):
        contents = [path for path in lock.parent.iterdir() if path != lock]
        if contents and _last_used(lock) < cutoff:
            # Files first: they mark the folders as valid, so a crash must not leave only them.
            for path in [] if dry_run else sorted(contents, key=Path.is_dir):
                remove(path)
            return True
    return False


def _prune_store(database: Database, store: Store, cutoff: float, dry_run: bool) -> int:
    needed = trees_named(database, ~ENDED)
    with locked(store.lock):
        marks = set((store.path / "whole").iterdir())
        stale = {mark for mark in marks if mark.name not in needed and _last_used(mark) < cutoff}
        if stale and not dry_run:
            for mark in stale:
                mark.unlink()
            git = replace(store.git, lock=None)
            kept = {mark.name for mark in marks - stale} | _indexed_trees(git, cutoff)
            _collect_garbage(git, kept)
    return len(stale)


def _indexed_trees(git: Git, cutoff: float) -> set[str]:
    """The trees of the workspaces' indexes, which their next snapshots need.

    Indexes unused since `cutoff` are deleted instead.
    """
    trees, spare = set(), git.cwd / "tmp" / "index"
    for index in git.cwd.glob("workspaces/*/index"):
        last = index.with_name("last")
        if not last.exists() or _last_used(last) < cutoff:
            with suppress(BlockingIOError), locked(index.with_name("lock"), wait=False):
                index.unlink()
                continue
        spare.with_suffix(".lock").unlink(missing_ok=True)
        shutil.copyfile(index, spare)
        try:
            trees.add(git.with_variables(GIT_INDEX_FILE=str(spare)).text("write-tree"))
        except GitFailed:
            index.unlink()
    spare.unlink(missing_ok=True)
    return trees


def _collect_garbage(git: Git, kept: set[str]) -> None:
    """Delete the Git objects that no tree in `kept` needs.

    Recent objects stay, since they may belong to a tree that is still being written.
    """
    recent, refs = f"{GRACE.total_seconds():.0f}.seconds.ago", git.cwd / "packed-refs"
    refs.write_text("".join(f"{tree} refs/kept/{tree}\n" for tree in sorted(kept)))
    try:
        options = ("-Adnq", "--window=0", "--no-write-bitmap-index")
        git.run("repack", *options, f"--unpack-unreachable={recent}")
        git.run("prune", f"--expire={recent}")
    finally:
        refs.unlink()
