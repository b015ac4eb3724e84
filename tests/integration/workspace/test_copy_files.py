"""What a copy has besides content, and which of its new files count as work."""

import os

import pytest

from tests.support.copies import copy_of, origin_of, outcome, sh, survey, worked_on
from tests.support.things import commit, contents, repository, write

NEW_FILES = [
    f"{folder}{name}"
    for folder in ("", "sub/", "sub/deep/", "out/", "cache/")
    for name in ("a.log", "keep.log", "A.TMP", "a.py", "a b", "#x", "é")
]
RULES = {
    "nested": {"api/.gitignore": "*.log\n", "api/sub/.gitignore": "!keep.log\n/a.py\n"},
    "parent": {".gitignore": "/api/out/\napi/sub/*.log\n/a.py\n**/deep/é\n\\#x\n"},
    "parent overruled": {".gitignore": "*.log\n", "api/.gitignore": "!keep.log\n"},
    "info/exclude": {".git/info/exclude": "/api/a.py\n/sub/\n*.tmp\n"},
    "default personal file": {"../home/.config/git/ignore": "*.log\napi/out\n"},
    "core.excludesFile": {"../mine": "a b\n", ".git/config": "[core]\nexcludesFile = ../mine\n"},
    "in order": {"../home/.config/git/ignore": "*.log\n", ".git/info/exclude": "!keep.log\n"},
    "ignoring itself": {"api/cache/.gitignore": "*\n", "api/sub/.gitignore": ".gitignore\n/a.py\n"},
    "core.ignoreCase": {".gitignore": "*.tmp\n", ".git/config": "[core]\nignoreCase\n"},
    "from Windows": {".gitignore": b"\xef\xbb\xbf*.log\r\n# caf\xe9\r\nout/  \r\n"},
    "nothing but": {"api/.gitignore": "*\n!*/\n!*.py\n!.gitignore\n"},
}


@pytest.mark.parametrize("rules", RULES)
def test_an_agents_new_files_are_ignored_as_git_would(store, tmp_path, monkeypatch, rules):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    top = repository(tmp_path / "top", {"api/tracked.log": "", "api/sub/tracked": ""})
    root = write(top, RULES[rules]) / "api"
    origin = origin_of(store, root)
    listing = "git ls-files -z --others --exclude-standard"
    with copy_of(store, root, origin=origin) as copy:
        write(copy.path, dict.fromkeys([*NEW_FILES, "tracked.log"], "new"))
        seen_in_copy = sh(copy.path, listing)
        write(copy.path, {"__pycache__/a.py": ""})  # Relay's own rules outrank any
        tree = copy.capture(origin.tree, origin.ignore_rules, ())
    write(root, dict.fromkeys([*NEW_FILES, "tracked.log"], "new"))
    untracked = sh(root, f"HOME={tmp_path}/home {listing}")
    assert seen_in_copy == untracked
    expected = {*untracked.split("\0")[:-1], "tracked.log", "sub/tracked"}
    assert expected & {*NEW_FILES} not in (set(), {*NEW_FILES})
    assert store.entries(tree).keys() == expected == {*survey(store, root).files}


def test_a_tracked_file_is_never_ignored(store, project):
    commit(project, {"edited.log": "", "deleted.log": ""})
    write(project, {".gitignore": "*.log\n"})
    (project / "deleted.log").unlink()
    script = "echo new | tee edited.log deleted.log new.log; git add -f new.log"
    assert outcome(store, project, script) == (["deleted.log", "edited.log"], {})


def test_a_nested_repository_has_only_its_own_rules(store, project):
    write(project, {".gitignore": "*.log\n"})
    write(repository(project / "lib", {"a": ""}), {".git/info/exclude": "/mine\n"})
    assert outcome(store, project, "touch a.log mine lib/a.log lib/mine") == (
        ["lib/a.log", "mine"],
        {},
    )


def test_a_new_rule_counts_in_a_new_folder_or_if_it_takes_a_file_back(store, project):
    write(project, {".gitignore": "*.log\nbuild/\n"})
    script = """
        mkdir -p web/dist env build; echo dist > web/.gitignore; echo '*' > env/.gitignore
        echo '!keep.log' | tee -a .gitignore > build/.gitignore
        touch web/a.js web/dist/a.js env/python keep.log a.log"""
    kept = [".gitignore", "keep.log", "web/.gitignore", "web/a.js"]
    assert outcome(store, project, script) == (kept, {})


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        ("mv app.conf app.local", ["app.conf", "app.local"]),
        ("git mv app.conf app.local; echo more >> app.local", ["app.conf", "app.local"]),
        ("mkdir build; mv conf build; seq 99 > build/junk", ["build/conf/a", "conf/a"]),
        ("mv forced.local other.local", ["forced.local", "other.local"]),
        ("cp app.conf app.local; mv app.conf new.conf", ["app.conf", "new.conf"]),
        ("rm app.conf; seq 100 130 > app.local", ["app.conf"]),
        ("cp app.conf app.local", []),
    ],
    ids=["a file", "edited", "a folder", "tracked before", "a backup", "unrelated", "a copy"],
)
def test_field_case_28_a_move_to_an_ignored_name_is_whole(store, project, script, kept):
    commit(project, {"app.conf": "setting\n" * 20, "conf/a": "a\n" * 90, "forced.local": "x\n"})
    write(project, {".gitignore": "*.local\nbuild/\n"})
    assert outcome(store, project, script) == (kept, {})
    if len(kept) == 2:
        paths, reasons = outcome(store, project, script, kept[0])
        assert (paths, sorted(reasons)) == ([], kept)


def times(root):
    return {path: (root / path).lstat().st_mtime_ns for path in contents(root)}


def test_field_case_37_files_keep_their_times_and_changed_ones_are_newer(store, project):
    write(project, {f"many/{n}": "" for n in range(300)})
    (project / "link").symlink_to("nowhere")
    for number, path in enumerate(contents(project)):
        os.utime(project / path, ns=(0, 10**18 + number), follow_symlinks=False)
    origin = origin_of(store, project)
    tree = worked_on(store, project, "echo new | tee value.txt added; touch many/1", origin)
    with copy_of(store, project, tree, origin=origin) as copy:
        found, newest = times(copy.path), max(times(project).values())
        assert found == times(project) | dict.fromkeys(["value.txt", "added"], found["added"])
        assert found["added"] > newest
        sh(copy.path, "echo mended | tee notes.txt value.txt; touch many/3")
        copy.restore(tree)
        assert times(copy.path) == found
    os.utime(project / "many/2")
    assert origin_of(store, project).tree == origin.tree
    with copy_of(store, project) as copy:
        assert times(copy.path) == times(project)


def test_an_edit_that_keeps_size_and_time_is_still_work(store, project):
    os.utime(project / "value.txt", (10**9, 10**9))
    script = "echo new > value.txt; touch -d @1000000000 value.txt"
    assert outcome(store, project, script) == (["value.txt"], {})


@pytest.mark.parametrize("versioned", [True, False])
def test_field_case_39_a_copy_has_the_folders_that_hold_no_file_of_it(store, tmp_path, versioned):
    files = {".gitignore": "*.log\ntmp/\nbuild/\n", "logs/a.log": "", "build/a.o": "", "src/a": ""}
    root = (repository if versioned else write)(tmp_path / "folder", files)
    sh(root, "mkdir -p out/deep src/empty tmp/pids node_modules __pycache__ .relay/x; ln -s out to")
    folders = "find . -name .git -prune -o -type d -printf '%P\n' | sort"
    origin = origin_of(store, root)
    with copy_of(store, root, origin=origin) as copy:
        expected = ["logs", "out", "out/deep", "src", "src/empty", "tmp", "tmp/pids"]
        assert (sh(copy.path, folders).split(), copy.untracked()) == (expected, [])
    tree = worked_on(store, root, "rm -r out; ln -s src out", origin)
    with copy_of(store, root, tree, origin=origin) as copy:
        assert not (copy.path / "src/deep").exists()
    sh(root, "rm -r logs tmp out/deep")
    with copy_of(store, root) as copy:
        assert sh(copy.path, folders).split() == ["out", "src", "src/empty"]
