"""Pull requests, whose heads follow real Git repositories."""

import re

from tests.support.github.issues import Issues
from tests.support.github.repository import COLLEAGUE, FORK, REPOSITORY, described, user
from tests.support.github.routing import (
    Refusal,
    action,
    checked_text,
    found,
    invalid,
    ordered,
    route,
)
from tests.support.things import git

CLOSES = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +#(\d+)", re.IGNORECASE)


class Pulls(Issues):
    """A push, a force-push, a merge or a deleted branch needs only Git: `sync` notices it."""

    def __init__(self, origin):
        super().__init__(origin)
        self._forks, self._base_tips = {}, {}

    @action
    def open_pull(self, head, base="main", number=None, repo=None, fork=None, by=COLLEAGUE, **more):
        """`fork` is the folder of a fork that has `head`; `repo=FORK` only says that it is one.

        With the `number` of an earlier pull request, this one replaces it.
        """
        repo, text = repo or (FORK if fork else REPOSITORY), {"title": head, "body": None}
        unmerged = {"draft": False, "merged": False, "merged_at": None}
        pull = self._numbered("pull", by, number, **text | unmerged | more)
        number = pull["number"]
        self._forks[number], self._base_tips[number] = fork, self.branches()[base]
        pull["head"] = _pointer(repo, head, self._fetch(number, head))
        pull["base"] = _pointer(REPOSITORY, base, self._base_tips[number])
        self.pulls[number] = pull
        self._announce_about(pull, "opened", by)
        return pull

    @action
    def merge(self, number, by=COLLEAGUE):
        """Make a merge commit on the base, and close the issues that the body says it closes."""
        pull = self.pulls[number]
        base, head = f"refs/heads/{pull['base']['ref']}", pull["head"]["sha"]
        tree = git(self.origin, "merge-tree", "--write-tree", base, head)
        merged = git(self.origin, "commit-tree", tree, "-p", base, "-p", head, "-m", "Merge")
        if git(self.origin, "branch", "--show-current") == pull["base"]["ref"] and not self._bare():
            git(self.origin, "merge", "--quiet", "--ff-only", merged)
        else:
            git(self.origin, "update-ref", base, merged)
        self._merged(pull, merged, by)
        return merged

    @action
    def retarget(self, number, base, by=COLLEAGUE):
        pull, tip = self.pulls[number], self.branches().get(base)
        if tip is None:
            raise invalid("PullRequest", f"Proposed base branch '{base}' was not found")
        changes = {"base": {key: {"from": pull["base"][key]} for key in ("ref", "sha")}}
        self._base_tips[number] = tip
        self._change(pull, base=_pointer(REPOSITORY, base, tip))
        self._record(pull, "base_ref_changed", by)
        self._announce_about(pull, "edited", by, changes=changes)

    @action
    def delete_fork(self, number):
        pull = self.pulls[number]
        self._close(pull, pull["user"]["login"])
        pull["head"]["repo"] = None

    def sync(self):
        with self.lock:
            following = [pull for pull in self.pulls.values() if pull["state"] == "open"]
            branches = self.branches() if following else {}
            for pull in following:
                self._follow(pull, branches)

    def _follow(self, pull, branches):
        number, head, author = pull["number"], pull["head"], pull["user"]["login"]
        fork, base_tip = self._forks[number], branches.get(pull["base"]["ref"])
        tip = (self.branches(fork) if fork else branches).get(head["ref"])
        moved, self._base_tips[number] = base_tip != self._base_tips[number], base_tip
        if base_tip and moved and self._contains(base_tip, head["sha"]):
            self._merged(pull, base_tip, COLLEAGUE)
        elif not (tip and base_tip):
            self._record(pull, "base_ref_deleted" if tip else "head_ref_deleted", author)
            self._close(pull, author)
        elif tip != (before := head["sha"]):
            after = self._fetch(number, head["ref"])
            if not self._contains(after, before):
                self._record(pull, "head_ref_force_pushed", author, commit_id=after)
            self._change(pull, head=head | {"sha": after}, base=pull["base"] | {"sha": base_tip})
            self._announce_about(pull, "synchronize", author, before=before, after=after)

    def _fetch(self, number, branch):
        ref = f"refs/pull/{number}/head"
        if fork := self._forks[number]:
            git(self.origin, "fetch", "--quiet", str(fork), f"+refs/heads/{branch}:{ref}")
        else:
            git(self.origin, "update-ref", ref, f"refs/heads/{branch}")
        return git(self.origin, "rev-parse", ref)

    def _bare(self):
        return git(self.origin, "rev-parse", "--is-bare-repository") == "true"

    def _contains(self, commit, ancestor):
        return not git(self.origin, "rev-list", "-1", ancestor, f"^{commit}")

    def _merged(self, pull, commit, by):
        pull.update(merged=True, merged_at=self.clock.now(), merge_commit_sha=commit)
        pull["merged_by"] = user(by)
        self._record(pull, "merged", by, commit_id=commit)
        self._close(pull, by)
        closes = CLOSES.findall(pull["body"] or "") if pull["base"]["ref"] == "main" else ()
        for issue in (self.issues.get(int(number)) for number in closes):
            if issue and issue["state"] == "open":
                self._close(issue, by)

    def _matching(self, state="open", head="", base=None, **_):
        """GitHub ignores a `head` without its owner."""
        return [
            pull
            for pull in self.pulls.values()
            if state in ("all", pull["state"])
            and (":" not in head or head == pull["head"]["label"])
            and base in (None, pull["base"]["ref"])
        ]

    @route("GET pulls")
    def _list_pulls(self, request):
        by_creation = request.query.get("sort", "created") == "created"
        pulls = self._matching(**request.query)
        return ordered(pulls, request.query, "desc" if by_creation else "asc")

    @route("GET pulls/{pull_number}")
    def _get_pull(self, request, pull_number):
        return found(self.pulls, pull_number)

    @route("POST pulls")
    def _create_pull(self, request):
        given, branches = dict(request.body), self.branches()
        head, base = given.pop("head").removeprefix("acme:"), given.pop("base")
        for field, branch in (("base", base), ("head", head)):
            if branch not in branches:
                error = {"resource": "PullRequest", "field": field, "code": "invalid"}
                raise Refusal(422, "Validation Failed", errors=[error])
        if self._matching(head=f"acme:{head}", base=base):
            raise invalid("PullRequest", f"A pull request already exists for acme:{head}.")
        if self._contains(branches[base], branches[head]):
            raise invalid("PullRequest", f"No commits between {base} and {head}")
        _check_text({"title": ""} | given)
        return 201, self.open_pull(head, base, by=self.login, **given)

    @route("PATCH pulls/{pull_number}")
    def _update_pull(self, request, pull_number):
        pull, text = found(self.pulls, pull_number), dict(request.body)
        _check_text(text)
        if (state := text.pop("state", pull["state"])) != pull["state"]:
            (self.reopen if state == "open" else self.close_issue)(pull_number, self.login)
        if (base := text.pop("base", pull["base"]["ref"])) != pull["base"]["ref"]:
            self.retarget(pull_number, base, self.login)
        return self.edit(pull_number, self.login, **text)


def _check_text(given):
    checked_text("PullRequest", given.get("body"))
    if not 0 < len(given.get("title", "unchanged").strip()) <= 256:
        raise invalid("PullRequest", "title must have 1 to 256 characters")


def _pointer(repository, branch, commit):
    owner = repository["full_name"].partition("/")[0]
    named = {"label": f"{owner}:{branch}", "user": user(owner), "repo": described(repository)}
    return named | {"ref": branch, "sha": commit}
