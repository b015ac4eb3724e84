"""Reviews of pull requests, their comments on lines, and replies to those."""

import re

from tests.support.github.pulls import Pulls
from tests.support.github.repository import COLLEAGUE
from tests.support.github.routing import (
    LONGEST_TEXT,
    Listing,
    Refusal,
    action,
    checked_text,
    found,
    invalid,
    ordered,
    route,
)
from tests.support.things import git

STATES = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}
HUNK = re.compile(r"^@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@.*(?:\n[-+ \\].*)*", re.MULTILINE)
LINE_FIELDS = ("line", "original_line", "start_line", "original_start_line", "side", "start_side")


class Reviews(Pulls):
    """`reviews` lists them all, each with its `event` and its `comments`."""

    def __init__(self, origin):
        super().__init__(origin)
        self.reviews, self.review_comments = [], {}

    @action
    def review(self, number, body="", event="COMMENT", comments=(), by=COLLEAGUE, commit_id=None):
        """Each of `comments` has a `path`, a `line` and a `body`. No `event` leaves it pending."""
        pull = found(self.pulls, number)
        commit_id = commit_id or pull["head"]["sha"]
        if event in ("APPROVE", "REQUEST_CHANGES") and by == pull["user"]["login"]:
            raise _unprocessable(f"Can not {event.lower()} your own pull request")
        if any(len(text) > LONGEST_TEXT for text in (body, *(c["body"] for c in comments))):
            raise _unprocessable(f"Body is too long (maximum is {LONGEST_TEXT} characters)")
        placed = [self._placed(pull, commit_id, comment) for comment in comments]
        if None in placed:
            raise _unprocessable("Line could not be resolved")
        return self._submit(pull, by, body, event, commit_id, placed)

    @action
    def review_comment(self, number, body, path, line, by=COLLEAGUE):
        """A single comment, which GitHub wraps in a review without a body."""
        comment = {"path": path, "line": line, "body": body}
        return self.review(number, comments=[comment], by=by)["comments"][0]

    @action
    def reply(self, comment_id, body, by=COLLEAGUE):
        first = found(self.review_comments, comment_id)
        kept = ("path", "diff_hunk", "commit_id", "original_commit_id", *LINE_FIELDS)
        reply = {key: first[key] for key in kept if key in first}
        reply["body"] = checked_text("PullRequestReviewComment", body)
        reply["in_reply_to_id"] = first.get("in_reply_to_id", comment_id)
        pull = self.pulls[first["number"]]
        return self._submit(pull, by, "", "COMMENT", pull["head"]["sha"], [reply])["comments"][0]

    @action
    def edit_review_comment(self, comment_id, body, by=COLLEAGUE):
        comment = found(self.review_comments, comment_id)
        changes = {"body": {"from": comment["body"]}}
        self._change(comment, body=checked_text("PullRequestReviewComment", body))
        self._announce_comment(comment, "edited", by, changes=changes)
        return comment

    @action
    def delete_review_comment(self, comment_id, by=COLLEAGUE):
        self._announce_comment(found(self.review_comments, comment_id), "deleted", by)
        del self.review_comments[comment_id]

    def _submit(self, pull, by, body, event, commit_id, comments):
        of_pull = {"number": pull["number"], "pull_request_url": pull["url"]}
        review = self._new(by, body=body, event=event, commit_id=commit_id, **of_pull)
        review["state"] = STATES.get(event, "PENDING")
        review["html_url"] = f"{pull['html_url']}#pullrequestreview-{review['id']}"
        review["comments"] = [
            self._new(by, pull_request_review_id=review["id"], **of_pull, **c) for c in comments
        ]
        self.reviews.append(review)
        if event:
            review["submitted_at"] = review["created_at"]
            sent = review | {"state": review["state"].lower(), "body": body or None}
            more = {"review": sent, "pull_request": self._change(pull)}
            self._announce("pull_request_review", "submitted", by, **more)
            for comment in review["comments"]:
                comment["html_url"] = f"{pull['html_url']}#discussion_r{comment['id']}"
                self.review_comments[comment["id"]] = comment
                self._announce_comment(comment, "created", by)
        return review

    def _announce_comment(self, comment, what, by, **more):
        more |= {"comment": comment, "pull_request": self.pulls[comment["number"]]}
        self._announce("pull_request_review_comment", what, by, **more)

    def _hunks(self, path, *change):
        """Each hunk's text, with its lines on the left and on the right."""
        diff = git(self.origin, "--literal-pathspecs", "diff", *change, "--", path)
        for hunk in HUNK.finditer(diff):
            old, removed, new, added = (int(number or 1) for number in hunk.groups())
            yield hunk[0], {"LEFT": range(old, old + removed), "RIGHT": range(new, new + added)}

    def _placed(self, pull, commit_id, comment):
        """The comment as GitHub keeps it, or None if its lines are not in one hunk."""
        side, line = comment.get("side", "RIGHT"), comment.get("line")
        start = comment.get("start_line")
        for text, lines in self._hunks(comment["path"], f"{pull['base']['sha']}...{commit_id}"):
            if line in lines[side] and (start is None or (start in lines[side] and start < line)):
                commits = {"commit_id": commit_id, "original_commit_id": commit_id}
                originals = {"original_line": line, "original_start_line": start}
                return comment | commits | originals | {"side": side, "diff_hunk": text}
        return None

    def _current(self, comments):
        """Move each comment with its line. One whose line has changed is outdated, and has none."""
        for comment in comments:
            head = self.pulls[comment["number"]]["head"]["sha"]
            if comment["commit_id"] != head and (line := comment.get("line")):
                change = ("--unified=0", comment["commit_id"], head)
                hunks = [lines for _, lines in self._hunks(comment["path"], *change)]
                if any(line in hunk["LEFT"] for hunk in hunks):
                    del comment["line"]
                    continue
                above = [hunk for hunk in hunks if hunk["LEFT"].start < line]
                moved = sum(len(hunk["RIGHT"]) - len(hunk["LEFT"]) for hunk in above)
                comment.update(commit_id=head, line=line + moved)
        return [{"line": None} | comment for comment in comments]

    def _reviews_of(self, number):
        found(self.pulls, number)
        return {review["id"]: review for review in self.reviews if review["number"] == number}

    @route("GET pulls/{pull_number}/reviews")
    def _list_reviews(self, request, pull_number):
        reviews = self._reviews_of(pull_number).values()
        return Listing([r for r in reviews if r["event"] or r["user"]["login"] == self.login])

    @route("POST pulls/{pull_number}/reviews")
    def _create_review(self, request, pull_number):
        return self.review(pull_number, **{"event": None} | request.body, by=self.login)

    @route("GET pulls/{pull_number}/reviews/{review_id}")
    def _get_review(self, request, pull_number, review_id):
        return found(self._reviews_of(pull_number), review_id)

    @route("PUT pulls/{pull_number}/reviews/{review_id}")
    def _update_review(self, request, pull_number, review_id):
        return self._change(found(self._reviews_of(pull_number), review_id), **request.body)

    @route("GET pulls/{pull_number}/reviews/{review_id}/comments")
    def _list_comments_of_review(self, request, pull_number, review_id):
        """The description does not promise lines here, so there are none."""
        comments = found(self._reviews_of(pull_number), review_id)["comments"]
        kept = [comment for comment in comments if comment["id"] in self.review_comments]
        return Listing([{k: v for k, v in c.items() if k not in LINE_FIELDS} for c in kept])

    @route("GET pulls/comments")
    def _list_review_comments(self, request):
        query = request.query if "sort" in request.query else request.query | {"direction": "asc"}
        return ordered(self._current(self.review_comments.values()), query, "asc")

    @route("GET pulls/{pull_number}/comments")
    def _list_review_comments_of_pull(self, request, pull_number):
        found(self.pulls, pull_number)
        listed = self._list_review_comments(request).entries
        return Listing([comment for comment in listed if comment["number"] == pull_number])

    @route("POST pulls/{pull_number}/comments")
    def _create_review_comment(self, request, pull_number):
        pull, given = found(self.pulls, pull_number), request.body
        if "in_reply_to" in given:
            return 201, self.reply(given["in_reply_to"], given["body"], self.login)
        if not (placed := self._placed(pull, given["commit_id"], given)):
            raise invalid("PullRequestReviewComment", "line must be part of the diff")
        review = self._submit(pull, self.login, "", "COMMENT", given["commit_id"], [placed])
        return 201, review["comments"][0]

    @route("POST pulls/{pull_number}/comments/{comment_id}/replies")
    def _create_reply(self, request, pull_number, comment_id):
        if "in_reply_to_id" in found(self.review_comments, comment_id):
            raise Refusal(422, "Replies to replies are not supported.")
        return 201, self._current([self.reply(comment_id, request.body["body"], self.login)])[0]

    @route("GET pulls/comments/{comment_id}")
    def _get_review_comment(self, request, comment_id):
        return self._current([found(self.review_comments, comment_id)])[0]

    @route("PATCH pulls/comments/{comment_id}")
    def _update_review_comment(self, request, comment_id):
        edited = self.edit_review_comment(comment_id, request.body["body"], self.login)
        return self._current([edited])[0]

    @route("DELETE pulls/comments/{comment_id}")
    def _delete_review_comment(self, request, comment_id):
        return 204, self.delete_review_comment(comment_id, self.login)


def _unprocessable(error):
    return Refusal(422, "Unprocessable Entity", errors=[error])
