"""The name by which lists, receipts and metrics know a workspace's project."""

from pathlib import Path

from relay.base.files import printable


def name_of(root: Path) -> str:
    return printable(root.name)
