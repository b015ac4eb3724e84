"""Issues, their labels and their events. To these routes a pull request is an issue too."""

from tests.support.github.repository import COLLEAGUE, Repository, user
from tests.support.github.routing import Listing, Refusal, action, found, ordered, route

LAST_EDIT = "query($id: ID!) { node(id: $id) { ... on Issue { lastEditedAt editor { login } } } }"


class Issues(Repository):
    """`issues` and `pulls` map numbers, which they share, to what is true now."""

    def __init__(self, origin):
        super().__init__(origin)
        self.issues, self.pulls, self.events = {}, {}, []

    @action
    def open_issue(self, title="The value is old", body="Make it new.", by=COLLEAGUE, labels=()):
        issue = self._numbered("issues", by, title=title, body=body)
        self.issues[issue["number"]] = issue
        self._announce_about(issue, "opened", by)
        for name in labels:
            self.label(issue["number"], name, by)
        return issue

    @action
    def edit(self, number, by=COLLEAGUE, **text):
        """Change the `title` or `body` of an issue or a pull request."""
        thing = self._thing(number)
        if changes := {key: {"from": thing[key] or ""} for key in text if text[key] != thing[key]}:
            if "title" in changes:
                self._record(thing, "renamed", by, rename=changes["title"] | {"to": text["title"]})
            if "body" in changes:
                thing["last_edit"] = {"lastEditedAt": self.clock.now(), "editor": {"login": by}}
            self._announce_about(self._change(thing, **text), "edited", by, changes=changes)
        return thing

    @action
    def label(self, number, name, by=COLLEAGUE):
        thing, label = self._thing(number), {"name": name, "color": "ededed"}
        if name.lower() not in _labels(thing):
            self._change(thing, labels=[*thing["labels"], label])
            self._happened(thing, "labeled", by, label=label)

    @action
    def unlabel(self, number, name, by=COLLEAGUE):
        thing = self._thing(number)
        label = found(_labels(thing), name.lower())
        self._change(thing, labels=[other for other in thing["labels"] if other != label])
        self._happened(thing, "unlabeled", by, label=label)

    @action
    def close_issue(self, number, by=COLLEAGUE):
        """Close an issue, or a pull request without merging it."""
        self._close(self._thing(number), by)

    @action
    def reopen(self, number, by=COLLEAGUE):
        thing = self._change(self._thing(number), state="open", closed_at=None)
        self._happened(thing, "reopened", by)

    def _close(self, thing, by):
        self._change(thing, state="closed", closed_at=self.clock.now())
        self._happened(thing, "closed", by)

    def _numbered(self, page, by, number=None, **fields):
        number = number or max([0, *self.issues, *self.pulls]) + 1
        blank = {"state": "open", "closed_at": None, "labels": [], "comments": 0, "locked": False}
        urls = {
            "url": self._api(f"{'pulls' if page == 'pull' else page}/{number}"),
            "html_url": self._web(f"{page}/{number}"),
        }
        return self._new(by, number=number, assignee=None, **blank | urls | fields)

    def _thing(self, number):
        return found(self.issues | self.pulls, number)

    def _as_issue(self, thing):
        if "head" not in thing:
            return thing
        link = {key: thing[key] for key in ("url", "html_url", "merged_at")}
        return thing | {"url": self._api(f"issues/{thing['number']}"), "pull_request": link}

    def _happened(self, thing, event, by, **more):
        self._record(thing, event, by, **more)
        self._announce_about(thing, event, by, **more)

    def _record(self, thing, event, by, **more):
        self.events.append(
            self._new(by, event=event, actor=user(by), number=thing["number"], **more)
        )

    def _announce_about(self, thing, what, by, **more):
        if "head" in thing:
            more |= {"number": thing["number"], "pull_request": thing}
            self._announce("pull_request", what, by, **more)
        else:
            self._announce("issues", what, by, issue=thing, **more)

    @route("GET issues")
    def _list_issues(self, request):
        query = request.query
        labels = set(filter(None, query.get("labels", "").lower().split(",")))
        matching = [
            self._as_issue(thing)
            for thing in (self.issues | self.pulls).values()
            if query.get("state", "open") in ("all", thing["state"])
            and query.get("creator") in (None, thing["user"]["login"])
            and labels <= _labels(thing).keys()
        ]
        return ordered(matching, query, "desc")

    @route("GET issues/{issue_number}")
    def _get_issue(self, request, issue_number):
        if issue_number not in self.issues | self.pulls and self._events_of(issue_number):
            raise Refusal(410, "This issue was deleted")
        return self._as_issue(self._thing(issue_number))

    @route("GET issues/{issue_number}/labels")
    def _list_labels(self, request, issue_number):
        return Listing(self._thing(issue_number)["labels"])

    @route("POST issues/{issue_number}/labels")
    def _add_labels(self, request, issue_number):
        for name in request.body["labels"]:
            self.label(issue_number, name, self.login)
        return self._thing(issue_number)["labels"]

    @route("DELETE issues/{issue_number}/labels/{name}")
    def _remove_label(self, request, issue_number, name):
        self.unlabel(issue_number, name, self.login)
        return self._thing(issue_number)["labels"]

    @route("GET issues/{issue_number}/events")
    def _list_events_of_issue(self, request, issue_number):
        """Oldest first."""
        self._thing(issue_number)
        return Listing(self._events_of(issue_number))

    @route("GET issues/events")
    def _list_events(self, request):
        """Newest first, each with its issue as that is now."""
        things = self.issues | self.pulls
        kept = [event for event in reversed(self.events) if event["number"] in things]
        return Listing([e | {"issue": self._as_issue(things[e["number"]])} for e in kept])

    def _graphql(self, request):
        """The one query that Relay sends, as REST cannot tell who has edited an issue's body."""
        assert " ".join(request.body["query"].split()) == LAST_EDIT, request.body["query"]
        by_node = {issue["node_id"]: issue for issue in self.issues.values()}
        if issue := by_node.get(request.body["variables"]["id"]):
            never = {"lastEditedAt": None, "editor": None}
            return {"data": {"node": issue.get("last_edit", never)}}
        return {"data": {"node": None}, "errors": [{"type": "NOT_FOUND"}]}

    def _events_of(self, number):
        return [event for event in self.events if event["number"] == number]


def _labels(thing):
    return {label["name"].lower(): label for label in thing["labels"]}
