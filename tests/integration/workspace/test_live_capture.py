"""Capturing a copy while its agent is still at work."""

import os

import pytest

from relay.workspace import changes, live_files
from tests.support.copies import copy_of, origin_of, sh
from tests.support.things import repository, write

FILES = {".gitignore": "*.log\n", "a/b": "1", "file": "2", "run.sh": "3", "gone": "4", "pipe": "5"}
WORK = r"""
    rm -r a file gone pipe; echo now a file > a; mkdir file; touch file/inside; mkfifo pipe
    chmod +x run.sh; ln -s ../nowhere link; printf 'x\r\n' > $'new\nline \xff'; touch build.log
    mkdir cache kept; echo '*' > cache/.gitignore; touch cache/junk
    echo '!*.log' > kept/.gitignore; touch kept/a.log; git init -q nested; touch nested/a
"""


def capturing(method, origin):
    return method(origin.tree, origin.ignore_rules, skip=())


@pytest.mark.parametrize("folder", ["", "api/"])
def test_it_finds_what_the_final_capture_does_and_leaves_that_undisturbed(store, tmp_path, folder):
    top = repository(tmp_path / "top", {folder + name: text for name, text in FILES.items()})
    origin = origin_of(store, top / folder)
    with copy_of(store, top / folder, origin=origin) as copy:
        assert capturing(copy.capture_live, origin) == origin.tree
        sh(copy.path, WORK)
        live = capturing(copy.capture_live, origin)
        assert live == capturing(copy.capture, origin) != origin.tree


def test_files_that_vanish_or_become_links_meanwhile_lead_nowhere(store, tmp_path, monkeypatch):
    root, outside = repository(tmp_path / "top", FILES), write(tmp_path / "out", {"b": "private"})
    origin, changes_of = origin_of(store, root), live_files.changes_of
    with copy_of(store, root, origin=origin) as copy:
        write(copy.path, dict.fromkeys(("a/b", "file", "pipe", "passing"), "edited"))

        def after_the_listing(*arguments):
            sh(copy.path, f"rm -r a file pipe passing; ln -s {outside} a; ln -s {outside}/b file")
            os.mkfifo(copy.path / "pipe")
            return changes_of(*arguments)

        monkeypatch.setattr(live_files, "changes_of", after_the_listing)
        found = changes.between(store, origin.tree, capturing(copy.capture_live, origin))
    modes = {change.path: change.new.mode for change in found}
    assert modes == {"a/b": "000000", "file": "120000", "pipe": "000000"}
