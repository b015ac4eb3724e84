"""The repository in a copy, compared with the user's own."""

import os

import pytest

from relay.base import limits
from relay.base.errors import LimitExceeded
from relay.workspace import hidden
from tests.support.copies import copy_of, origin_of, sh, worked_on
from tests.support.things import commit, git, repository, write

QUESTIONS = """
git status --porcelain; git log --format='%H %s'; git describe --always --dirty; git ls-files -t
git diff HEAD; git blame -s a.txt; git branch --show-current; git rev-parse --show-prefix
"""
EVERY_OBJECT = "git cat-file --batch-all-objects --batch"


@pytest.fixture
def source(tmp_path):
    root = repository(tmp_path / "source", {"a.txt": "1\n", "api/a.txt": "1\n", "web/b.txt": "1\n"})
    commit(root, {"a.txt": "1\n2\n", "api/a.txt": "1\n2\n", "web/b.txt": "2\n"}, "Second")
    git(root, "tag", "-am", "Release", "v1.0")
    commit(root, {"gone.txt": "x\n", "api/gone.txt": "x\n"}, "Third")
    return root


def clone(source, *options):
    git(source, "config", "uploadpack.allowFilter", "true")
    git(source.parent, "clone", "-q", *options, f"file://{source}", "clone")
    return source.parent / "clone"


def linked_worktree(source):
    git(source, "worktree", "add", "-qb", "topic", "../linked")
    return source.parent / "linked"


def detached(source):
    git(source, "checkout", "-q", "--detach")
    return source


def sha256(source):
    (root := source.parent / "sha256").mkdir()
    git(root, "init", "-q", "--object-format=sha256")
    sh(root, f"git -C {source} fast-export --all | git fast-import --quiet; git reset -q --hard")
    return root


KINDS = {
    "ordinary": lambda source: source,
    "detached": detached,
    "linked worktree": linked_worktree,
    "shallow": lambda source: clone(source, "--depth=2"),
    "sparse": lambda source: clone(source, "--sparse"),
    "subfolder": lambda source: source / "api",
    "SHA-256": sha256,
}


@pytest.mark.parametrize("kind", KINDS)
def test_git_answers_in_a_copy_as_in_the_working_tree(store, source, kind):
    root = KINDS[kind](source)
    sh(root, "echo 3 >> a.txt; rm gone.txt; echo new | tee staged untracked; git add staged")
    origin, expected = origin_of(store, root), sh(root, QUESTIONS)
    with copy_of(store, root, origin=origin) as copy:
        assert sh(copy.path, QUESTIONS) == expected
        assert sh(copy.path, "git stash -qu; git status --porcelain; git stash pop -q") == ""
        sh(copy.path, "echo work > work; git add -A; git commit -qm Work; git fsck")
        tree = copy.capture(origin.tree, origin.ignore_rules, ())
    assert store.differing(origin.tree, tree) == ["work"]
    with copy_of(store, root, tree, "verify", origin) as copy:
        assert (
            sh(copy.path, "git status --porcelain; git diff --relative --name-only relay/base")
            == "work"
        )
        assert sh(copy.path, "git rev-parse HEAD~2") == git(root, "rev-parse", "HEAD")
        git(root, "add", "-A")
        assert sh(copy.path, "git rev-parse relay/base^{tree}") == git(root, "write-tree")


def test_a_file_that_is_added_outside_a_sparse_checkout_is_committed_for_a_check(store, source):
    origin = origin_of(store, root := clone(source, "--sparse"))
    tree = worked_on(store, root, "mkdir web; echo new | tee web/b.txt web/c.txt", origin)
    with copy_of(store, root, tree, "verify", origin) as copy:
        assert sh(copy.path, "git diff --name-status relay/base") == "M\tweb/b.txt\nA\tweb/c.txt"
    with copy_of(store, root, role="verify", origin=origin) as copy:
        assert sh(copy.path, QUESTIONS) == sh(root, QUESTIONS)


def test_a_partial_clone_is_copied_without_its_remote(store, source):
    root = clone(source, "--filter=blob:none", "--sparse")
    source.rename(source.with_name("unreachable"))
    with copy_of(store, root) as copy:
        assert sh(copy.path, "git status --porcelain; git describe") == git(root, "describe")
        sh(copy.path, "echo 3 >> a.txt; git diff; git stash; git stash pop; git commit -qam Work")
    git(root.with_name("unreachable"), "clone", "-q", ".", source)
    git(root, "sparse-checkout", "add", "web")
    with copy_of(store, root) as copy:
        assert sh(copy.path, "git show HEAD:web/b.txt") == "2"


def test_a_repository_without_a_commit_has_none_for_an_agent_and_one_for_a_check(store, tmp_path):
    root = write(tmp_path / "new", {"staged": "", "untracked": ""})
    sh(root, "git init -qb trunk; git add staged")
    with copy_of(store, root) as copy:
        assert sh(copy.path, "git status -sb") == sh(root, "git status -sb")
        sh(copy.path, "git commit -qm First")
    with copy_of(store, root, role="verify") as copy:
        assert sh(copy.path, "git status -s; git ls-files") == "staged\nuntracked"


def test_a_copy_has_no_repository_where_there_is_none_to_show(store, source, tmp_path, monkeypatch):
    def has_git(root, depth=1000):
        with copy_of(store, root, origin=origin_of(store, root, depth)) as copy:
            assert (copy.path / "a.txt").exists()
            return any(copy.folder.rglob(".git"))

    assert has_git(source / "api")
    assert not has_git(source / "api", depth=0)
    assert not has_git(write(tmp_path / "plain", {"a.txt": ""}))
    monkeypatch.setenv("HOME", str(source))  # a repository of dotfiles
    assert not has_git(source / "api")


def test_a_copy_holds_nothing_of_the_users_but_the_history_of_head(store, source):
    write(source, {".git/hooks/pre-commit": "echo private"})
    git(source, "remote", "add", "origin", "https://private@example.invalid/x")
    git(source, "config", "user.name", "private")
    origin_of(store, source)
    git(source, "checkout", "-qb", "private")
    commit(source, {"a.txt": "private branch"})
    git(source, "tag", "-am", "private", "private")
    origin_of(store, source)
    git(source, "checkout", "-q", "main")
    git(write(source, {"a.txt": "private stash"}), "stash")
    commit(source, {"a.txt": "private, until it is amended"})
    with copy_of(store, source) as copy:
        assert "private" in sh(copy.path, EVERY_OBJECT)
    git(write(source, {"a.txt": "public"}), "commit", "-a", "--amend", "--no-edit")
    with copy_of(store, source) as copy:
        assert "private" not in sh(copy.path, f"{EVERY_OBJECT}; grep -ra '' .git")
        refs = sh(copy.path, "git for-each-ref --format='%(refname)'").split()
        assert refs == ["refs/heads/main", "refs/relay/base", "refs/tags/v1.0"]


MISCHIEF = {
    "commits": "git commit -qm Mine --allow-empty; git tag -f v1.0; git gc -q",
    "a pack": """for f in .git/objects/pack/*; do
        cp -p $f was; printf x | dd of=$f seek=20 bs=1 conv=notrunc; touch -r was $f; rm was
        done""",
    "refs and index": "git update-index --assume-unchanged a.txt; echo 0 >> .git/packed-refs",
    "a link": "rm -rf .git; ln -s $OUTSIDE .git",
    "configuration": """git config core.fsmonitor "touch $OUTSIDE/ran"
        git config filter.x.clean "touch $OUTSIDE/ran"; echo '* filter=x' > .git/info/attributes
        chmod -R a-w .git""",
}


@pytest.mark.parametrize("mischief", MISCHIEF)
def test_what_was_done_to_a_copys_repository_counts_for_nothing(store, source, tmp_path, mischief):
    outside, origin = write(tmp_path / "outside", {"kept": ""}), origin_of(store, source)
    script = f"OUTSIDE={outside}; {MISCHIEF[mischief]}; touch a.txt"
    assert worked_on(store, source, script, origin) == origin.tree
    with copy_of(store, source, origin=origin) as copy:
        assert sh(copy.path, f"git fsck; {QUESTIONS}") == sh(source, QUESTIONS)
        sh(copy.path, script)
        copy.restore(origin.tree)  # as between two checks
        assert sh(copy.path, f"git fsck; {QUESTIONS}") == sh(source, QUESTIONS)
    assert os.listdir(outside) == ["kept"]


CONVERSIONS = {
    "eol": "echo '* text eol=crlf' > .gitattributes",
    "autocrlf": "git config core.autocrlf true",
    "info/attributes": "echo '* eol=crlf' > .git/info/attributes",
    "personal": "echo '* eol=crlf' > ../mine; git config core.attributesFile $PWD/../mine",
    "ident": "echo '* ident' > .gitattributes",
    "filter": """echo '*.txt filter=rot eol=crlf' > .gitattributes
        for way in clean smudge; do git config filter.rot.$way 'tr a-z n-za-m'; done""",
    "LFS": "git lfs install --local; git lfs track '*.txt'",
    "file mode": "git config core.fileMode false",
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_converted_files_do_not_look_changed(store, tmp_path, conversion):
    root, odd = repository(tmp_path / "converted", {}), 'é [1] "*".txt'
    sh(root, CONVERSIONS[conversion])
    commit(root, dict.fromkeys(["a.txt", "b.txt", odd], "$Id$\ntext\n"))
    sh(
        root,
        "rm *.txt; git checkout -q .; [ $(git config core.fileMode) = true ] || chmod +x *.txt",
    )
    origin, before = origin_of(store, root), (root / odd).read_bytes()
    assert git(root, "rev-parse", "HEAD^{tree}") != origin.tree
    tree = worked_on(store, root, "touch *; git diff --exit-code; echo more >> b.txt", origin)
    with copy_of(store, root, tree, origin=origin) as copy:
        assert sh(copy.path, "touch *; git status --porcelain") == " M b.txt"
        sh(copy.path, "rm é*; git stash -q")
        assert (copy.path / odd).read_bytes() == (copy.path / "b.txt").read_bytes() == before
    with copy_of(store, root, tree, "verify", origin) as copy:
        assert (
            sh(copy.path, "touch *; git status --porcelain; git diff --name-only HEAD~") == "b.txt"
        )


def test_submodules_and_nested_repositories_have_their_own(store, source, project):
    for name in ("lib", "unopened"):
        git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", source, name)
    git(project, "commit", "-qm", "Add")
    git(project, "submodule", "deinit", "-f", "unopened")
    repository(project / "vendor" / "own", {"c.txt": "c\n"})
    questions = "git status -s; git submodule status; git -C vendor/own log; git -C lib blame a.txt"
    origin = origin_of(store, project)
    with copy_of(store, project, origin=origin) as copy:
        assert sh(copy.path, questions) == sh(project, questions)
    tree = worked_on(store, project, "echo 3 >> lib/a.txt", origin)
    with copy_of(store, project, tree, "verify", origin) as copy:
        assert sh(copy.path, "git status --porcelain; git diff --name-only relay/base") == "lib"
        assert sh(copy.path / "lib", "git diff --name-only relay/base") == "a.txt"
    tree = worked_on(store, project, "rm -rf lib vendor; ln -s unopened lib", origin)
    with copy_of(store, project, tree, "verify", origin) as copy:
        assert sh(copy.path, "ls -A lib/; git status --porcelain") == ""


def test_history_goes_as_deep_as_a_clone_of_that_depth(store, source):
    git(source, "checkout", "-qb", "side", "HEAD~2")
    commit(source, {"side": ""})
    git(source, "checkout", "-q", "main")
    for step in (["status"], ["merge", "side"], ["commit", "--allow-empty", "-m", "Last"]):
        git(source, *step)
        with copy_of(store, source, origin=origin_of(store, source, depth=2)) as copy:
            questions = "git fsck --no-dangling; git log --format='%H %P' --stat; git tag"
            assert sh(copy.path, questions) == sh(clone(source, "--depth=2"), questions)
        sh(source.parent, "rm -rf clone")


def test_history_past_the_size_limit_is_cut_short(store, project, monkeypatch):
    for _ in range(3):
        commit(project, {"data": os.urandom(50_000)})
    monkeypatch.setattr(limits, "HISTORY", 100_000)
    with copy_of(store, project) as copy:
        assert sh(copy.path, "git rev-list HEAD") == git(project, "rev-parse", "HEAD")
    commit(project, {"data": os.urandom(200_000)})
    (project / "data").unlink()
    monkeypatch.setattr(limits, "SNAPSHOT", 100_000)
    with pytest.raises(LimitExceeded, match="history = 0"):
        origin_of(store, project)


def test_a_new_commit_adds_only_its_own_objects(store, project):
    commit(project, {"data": os.urandom(200_000)})
    with copy_of(store, project) as copy:
        (pack,) = copy.path.glob(".git/objects/pack/*.pack")
        written = pack.stat().st_mtime_ns
    commit(project, {"value.txt": "new\n"})
    with copy_of(store, project) as copy:
        (added,) = set(pack.parent.glob("*.pack")) - {pack}
        assert (pack.stat().st_mtime_ns, added.stat().st_size < 1000) == (written, True)
        sh(copy.path, "git fsck")


def test_invariant_17_no_history_shows_a_hidden_test(store, source):
    commit(source, {"draft.py": "secret draft"})
    git(source, "mv", "draft.py", "test_hidden.py")
    commit(source, {"test_hidden.py": "secret"})
    origin = origin_of(store, source)
    for role in ("attempt", "verify"):  # warm copies that had it all
        with copy_of(store, source, role=role, origin=origin):
            pass
    origin = origin.but(hidden_tree=hidden.collect(store, ["test_hidden.py"], origin, source))
    visible = hidden.HiddenTests(store, origin.hidden_tree).taken_from(origin.tree)
    for role in ("attempt", "verify"):  # the output of a check without them goes to the agent
        with copy_of(store, source, visible, role, origin) as copy:
            seen = sh(copy.path, f"{EVERY_OBJECT}; grep -ra '' .")
            assert "secret" not in seen
            assert "test_hidden" not in seen
            assert sh(copy.path, "git status --porcelain; git describe") == "v1.0"
    with copy_of(store, source, role="verify", origin=origin) as copy:
        assert sh(copy.path, QUESTIONS) == sh(source, QUESTIONS)
