"""Repositories of many files, on which nothing is still at work when the timing starts."""

import os

from tests.support.things import git, repository


def of_random_files(root, count, *, packed=True):
    """Each file has 4 kB. Packed objects are what a clone leaves."""
    files = {f"{n // 100}/{n}.txt": os.urandom(2000).hex() for n in range(count)}
    root.mkdir()
    git(root, "init", "-q")
    git(root, "config", "gc.auto", "0")  # past 6,700 objects, a commit starts it in the background
    repository(root, files)
    if packed:
        git(root, "gc", "-q")
    os.sync()
    return root
