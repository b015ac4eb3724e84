"""Comments in the conversation of an issue or a pull request."""

from tests.support.github.issues import Issues
from tests.support.github.repository import COLLEAGUE
from tests.support.github.routing import action, checked_text, found, ordered, route


class Comments(Issues):
    def __init__(self, origin):
        super().__init__(origin)
        self.comments = {}

    def comments_on(self, number):
        with self.lock:
            return [comment for comment in self.comments.values() if comment["number"] == number]

    @action
    def comment(self, number, body, by=COLLEAGUE):
        thing = self._thing(number)
        comment = self._new(by, number=number, body=checked_text("IssueComment", body))
        self.comments[comment["id"]] = comment
        comment["url"] = self._api(f"issues/comments/{comment['id']}")
        comment["issue_url"] = self._api(f"issues/{number}")
        comment["html_url"] = f"{thing['html_url']}#issuecomment-{comment['id']}"
        return self._commented(comment, "created", by)

    @action
    def edit_comment(self, comment_id, body, by=COLLEAGUE):
        comment = found(self.comments, comment_id)
        changes = {"body": {"from": comment["body"]}}
        self._change(comment, body=checked_text("IssueComment", body))
        return self._commented(comment, "edited", by, changes=changes)

    @action
    def delete_comment(self, comment_id, by=COLLEAGUE):
        comment = found(self.comments, comment_id)
        del self.comments[comment_id]
        self._commented(comment, "deleted", by)

    def _commented(self, comment, what, by, **more):
        number = comment["number"]
        thing = self._change(self._thing(number), comments=len(self.comments_on(number)))
        more |= {"issue": self._as_issue(thing), "comment": comment}
        self._announce("issue_comment", what, by, **more)
        return comment

    @route("GET issues/comments")
    def _list_comments(self, request):
        """`direction` is "ignored without the sort parameter"."""
        query = request.query if "sort" in request.query else request.query | {"direction": "asc"}
        return ordered(self.comments.values(), query, "asc")

    @route("GET issues/{issue_number}/comments")
    def _list_comments_of_issue(self, request, issue_number):
        self._thing(issue_number)
        return ordered(self.comments_on(issue_number), request.query, "asc")

    @route("POST issues/{issue_number}/comments")
    def _create_comment(self, request, issue_number):
        return 201, self.comment(issue_number, request.body["body"], self.login)

    @route("GET issues/comments/{comment_id}")
    def _get_comment(self, request, comment_id):
        return found(self.comments, comment_id)

    @route("PATCH issues/comments/{comment_id}")
    def _update_comment(self, request, comment_id):
        return self.edit_comment(comment_id, request.body["body"], self.login)

    @route("DELETE issues/comments/{comment_id}")
    def _delete_comment(self, request, comment_id):
        return 204, self.delete_comment(comment_id, self.login)
