"""Delivery as a branch: Git's conversions, the user's identity, and what a rerun replaces."""

import json
import subprocess

import pytest

from relay.base.errors import Refused, Unavailable
from tests.support.repositories import (
    LFS_POINTER,
    ROT13,
    configure,
    with_lfs,
    with_origin,
    with_submodule,
    with_vault,
)
from tests.support.things import commit, contract_file, git, write

FIX = "echo new > value.txt"
ADD_KEY = "echo secret > vault/key"
BRANCH = "relay/T-1"


@pytest.fixture
def submit(bench, tmp_path):
    def submit(command, check="true", *, push=False):
        command = f'test -z "$(git status --porcelain)" && {{ {command}; }}'  # a fresh checkout
        scope = {"allowed_changes": ["**"]}
        task = contract_file(tmp_path, validation=[check], delegated_scope=scope, **scope)
        grant = ["git_commit", *["git_push"] * push]
        return bench.submit(task, command=command, deliver="branch", grant=grant)

    return submit


@pytest.fixture
def deliver(bench, submit):
    def deliver(*arguments, **options):
        submit(*arguments, **options)
        view = bench.work()
        assert view["workflow"]["state"] == "COMPLETED", view["attention"]
        return view

    return deliver


@pytest.fixture
def verify(bench, tmp_path, monkeypatch):
    def verify(view, clone, *options, ok=True):
        write(tmp_path, {"relay.pub": bench.relay("key"), "out.json": json.dumps(view)})
        monkeypatch.chdir(clone)
        files = (tmp_path / "out.json", "--key", tmp_path / "relay.pub")
        return bench.relay("verify", *files, *options, ok=ok)

    return verify


def refusal(bench):
    (attention,) = bench.work()["attention"]
    return attention["message"]


def objects(root):
    return git(root, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()


def blob_of(root, text):
    return git(root, "hash-object", "--no-filters", write(root.parent, {"blob": text}) / "blob")


def test_field_case_30_a_commit_holds_what_the_clean_filter_gives(project, deliver):
    with_vault(project)
    deliver(ADD_KEY, "grep -x hello vault/old && grep -x secret vault/key")
    assert git(project, "show", f"{BRANCH}:vault/key", f"{BRANCH}:vault/old") == "frperg\nuryyb"
    assert blob_of(project, "secret\n") not in objects(project)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (("filter.rot.clean", "no-such-program"), "no-such-program"),
        (("filter.rot.clean", "cat; exit 1"), "Nothing was committed"),
        (("filter.rot.process", "true"), "Nothing was committed"),
        (("--remove-section", "filter.rot"), "vault/key needs the filter `rot`"),
    ],
)
def test_field_case_30_nothing_is_committed_until_the_filter_runs(
    bench, project, submit, broken, words
):
    with_vault(project)
    submit(ADD_KEY)
    git(project, "config", *broken)
    assert words in refusal(bench)
    assert git(project, "branch", "--list", "relay/*") == ""
    assert blob_of(project, "secret\n") not in objects(project)
    configure(project, {"filter.rot.clean": ROT13})
    if "filter.rot.process" in broken:
        git(project, "config", "--unset", "filter.rot.process")
    bench.reply("retry")
    bench.work()
    assert git(project, "show", f"{BRANCH}:vault/key") == "frperg"


def test_a_smudge_filter_that_fails_refuses_the_task(project, submit):
    with_vault(project)
    configure(project, {"filter.rot.smudge": "exit 1"})
    with pytest.raises(Unavailable, match="vault/old"):
        submit(ADD_KEY)


def test_a_filter_runs_the_users_script_and_never_the_agents(project, deliver):
    with_vault(project)
    commit(project, {"rot.sh": ROT13})
    configure(project, {"filter.rot.clean": "sh ./rot.sh", "filter.rot.smudge": "sh ./rot.sh"})
    deliver(f"{ADD_KEY}; echo cat > rot.sh")
    assert git(project, "show", f"{BRANCH}:vault/key") == "frperg"


def test_field_case_31_lfs_files_are_filled_in_committed_as_pointers_and_pushed(
    project, deliver, tmp_path
):
    with_lfs(project)
    remote = with_origin(project)
    commit(project, {"unpushed.bin": "unpushed\n"})
    deliver("echo new > new.bin; seq 9999 >> old.bin", "grep -x bytes old.bin", push=True)
    assert git(remote, "show", f"{BRANCH}:new.bin").startswith(LFS_POINTER)
    lfs = "-cfilter.lfs.process=git-lfs filter-process"
    git(tmp_path, "clone", "-q", lfs, "--branch", BRANCH, f"file://{remote}", "clone")
    files = [(tmp_path / f"clone/{name}.bin").read_text() for name in ("new", "old", "unpushed")]
    assert [text.split()[-1] for text in files] == ["new", "9999", "unpushed"]


def test_submodules_are_filled_in_at_the_pinned_commit_and_stay_submodules(project, deliver):
    with_submodule(project)
    commit(project / "lib", {"code.txt": "later\n"})
    deliver(FIX, "grep -x library lib/code.txt && grep -x deep lib/deep/code.txt")
    assert git(project, "diff", "--name-only", "HEAD", BRANCH) == "value.txt"
    deliver("rm -r lib .gitmodules")
    assert git(project, "ls-tree", "--name-only", BRANCH) == "notes.txt\nvalue.txt"
    git(project, "submodule", "deinit", "--force", "lib")
    deliver(FIX, "test ! -e lib/code.txt")
    assert git(project, "diff", "--name-only", "HEAD", BRANCH) == "value.txt"


def test_invariant_18_a_commit_that_would_lack_an_edit_in_a_submodule_is_not_made(
    bench, project, submit
):
    with_submodule(project)
    submit(f"{FIX}; echo edited > lib/code.txt")
    assert "edits the submodule lib (lib/code.txt)" in refusal(bench)
    assert git(project, "branch", "--list", "relay/*") == ""


def test_a_receipt_ties_the_commit_to_the_checked_tree_where_they_differ(
    bench, project, deliver, verify, tmp_path
):
    with_vault(project)
    with_submodule(project)
    view = deliver(ADD_KEY)
    receipt, stored = view["receipt"], git(project, "rev-parse", f"{BRANCH}^{{tree}}")
    assert receipt["committed_tree"] == stored != receipt["verified_tree"]
    assert bench.json("verify", bench.run_id)["ok"]
    squashed = git(project, "commit-tree", "-p", "HEAD", "-m", "Squashed", stored)
    git(project, "branch", "squashed", squashed)
    git(tmp_path, "clone", "-q", "--no-local", "--single-branch", "-bsquashed", project, "clone")
    clone = tmp_path / "clone"
    assert "as Git stores it" in verify(view, clone, "--commit", "HEAD")
    commit(clone, {"vault/key": "other\n"})
    assert "These differ: vault/key" in verify(view, clone, "--commit", "HEAD", ok=False)


def test_an_applied_change_is_verified_in_the_commit_that_git_makes_of_it(bench, project, verify):
    with_vault(project)
    with_submodule(project)
    view = bench.run(f"{FIX}; {ADD_KEY}")
    assert "no commit is vouched for" in verify(view, project)
    made = commit(project, {})
    assert f"commit {made[:12]} has the signed tree" in verify(view, project, "--commit", "HEAD")
    commit(project, {"value.txt": "unchecked\n"})
    git(project, "update-index", "--assume-unchanged", "value.txt")
    verify(view, write(project, {"value.txt": "new\n"}), "--commit", "HEAD", ok=False)


def test_a_commit_is_the_users_and_signed_as_theirs_are(bench, project, submit, deliver, tmp_path):
    shown = ("show", "-s", "--format=%an <%ae> %cn <%ce> %G?", BRANCH)
    deliver(FIX)
    assert git(project, *shown) == "Relay <relay@localhost> Relay <relay@localhost> N"
    key, signers = tmp_path / "key", tmp_path / "signers"
    configure(project, {"user.name": "Zoë", "user.email": "z@example.com", "commit.gpgSign": "1"})
    configure(project, {"gpg.format": "ssh", "user.signingKey": key})
    submit(FIX)
    assert "Nothing was committed" in refusal(bench)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    signers.write_text(f"z@example.com {key.with_suffix('.pub').read_text()}")
    configure(project, {"gpg.ssh.allowedSignersFile": signers})
    bench.reply("retry")
    bench.work()
    assert git(project, *shown) == "Zoë <z@example.com> Zoë <z@example.com> G"
    made = deliver(FIX)["receipt"]["commit"]  # it knows its own commit under that name too
    git(project, "switch", "-q", BRANCH)
    git(write(project, {"notes.txt": "mine\n"}), "commit", "-qa", "--amend", "-C", made)
    with pytest.raises(Refused, match="not Relay's"):
        submit(FIX)


def test_a_delivery_that_is_repeated_finds_its_commit_though_the_filter_varies(
    bench, project, submit
):
    with_vault(project)
    configure(project, {"filter.rot.clean": "cat; cat /proc/sys/kernel/random/uuid"})
    remote = with_origin(project)
    submit(ADD_KEY, push=True)
    remote.rename(away := remote.with_name("away"))
    assert "ls-remote" in refusal(bench)
    made = git(project, "rev-parse", BRANCH)
    away.rename(remote)
    bench.reply("retry")
    assert bench.work()["receipt"]["commit"] == made == git(remote, "rev-parse", BRANCH)


def test_a_push_that_github_refuses_for_a_workflow_file_names_the_permission(
    bench, project, submit
):
    reason = (
        "refusing to allow a Personal Access Token to create or update workflow "
        "`.github/workflows/ci.yml` without `workflow` scope"
    )
    remote = with_origin(project)
    hook = write(remote, {"hooks/update": f"#!/bin/sh\necho '{reason}'; exit 1"}) / "hooks/update"
    hook.chmod(0o755)
    submit(FIX, push=True)
    assert f"GitHub is {reason}. " in (said := refusal(bench))
    assert "Workflows permission" in said
    hook.unlink()
    bench.reply("retry")
    assert bench.work()["receipt"]["commit"] == git(remote, "rev-parse", BRANCH)


def test_push_settings_change_nothing_that_is_sent(project, deliver):
    with_submodule(project)
    remote = with_origin(project)
    commit(project / "lib", {"code.txt": "unpushed\n"})
    commit(project, {})
    git(project, "tag", "-am", "Private", "private")
    settings = {
        **dict.fromkeys(("push.followTags", "push.gpgSign", "remote.origin.mirror"), "true"),
        "push.default": "matching",
        "push.pushOption": "merge_request.create",
        "push.recurseSubmodules": "only",
        "remote.origin.push": "refs/heads/*:refs/heads/mine/*",
        "remote.origin.pushurl": remote,
        "remote.origin.url": project.with_name("library"),
    }
    configure(project, settings)
    for _ in range(2):
        made = deliver(FIX, push=True)["receipt"]["commit"]
    names = git(remote, "for-each-ref", "--format=%(refname:short)").split()
    assert [name[: len(BRANCH)] for name in names] == ["main", BRANCH, BRANCH]
    assert git(remote, "rev-parse", BRANCH) == made


def test_a_second_run_keeps_the_first_ones_commit_unless_that_was_merged(bench, project, deliver):
    remote = with_origin(project)
    first = deliver(FIX, push=True)["receipt"]["commit"]
    second = deliver("echo second > notes.txt", push=True)
    kept = f"{BRANCH}-{first[:12]}"
    assert second["workflow"]["kept_branch"] == kept
    assert f"is on {kept}" in bench.relay("watch", bench.run_id)
    git(project, "merge", "-q", "--squash", BRANCH)
    commit(project, {})
    third = deliver(FIX, push=True)["receipt"]["commit"]
    for place in (project, remote):
        listed = git(
            place, "branch", "--list", "--format=%(refname:short) %(objectname)", "relay/*"
        )
        assert listed.split() == [BRANCH, third, kept, first]


def test_invariant_18_two_workflows_for_one_branch_each_deliver_the_tree_that_was_checked(
    bench, project, submit
):
    runs = [submit(FIX), submit("echo second > notes.txt")]
    bench.work()
    for run_id, changed in zip(runs, ("value.txt", "notes.txt"), strict=True):
        receipt = bench.client.workflow(run_id)["receipt"]
        assert git(project, "branch", "--contains", receipt["commit"])
        assert git(project, "diff", "--name-only", "HEAD", receipt["commit"]) == changed
        assert (
            git(project, "rev-parse", f"{receipt['commit']}^{{tree}}") == receipt["verified_tree"]
        )


def test_an_earlier_run_never_replaces_a_later_one(bench, project, submit, deliver):
    earlier = submit(FIX)
    bench.work("attempt", "verify", "decide")
    bench.sql("UPDATE jobs SET due_at = now() + interval '1 day'")
    commit(project, {"more.txt": "more\n"})
    made = deliver("echo later > notes.txt")["receipt"]["commit"]
    bench.sql("UPDATE jobs SET due_at = now()")
    bench.run_id = earlier
    assert f"a later run has delivered {made[:12]}" in refusal(bench)
    git(project, "branch", "-m", BRANCH, "later")
    bench.reply("retry")
    assert bench.work()["receipt"]["commit"] == git(project, "rev-parse", BRANCH)


def test_a_branch_that_is_being_rebased_is_left_alone(bench, project, submit, deliver, tmp_path):
    made = deliver(FIX)["receipt"]["commit"]
    submit("echo second > notes.txt")
    git(project, "worktree", "add", "-q", linked := tmp_path / "linked", BRANCH)
    git(linked, "-c", "sequence.editor=sed -i s/^pick/edit/", "rebase", "-i", "main")
    assert "is being rebased" in refusal(bench)
    assert git(project, "rev-parse", BRANCH) == made
