"""The repository, its people and its clock, on which every other kind of route builds."""

import itertools
import threading
import time
import zlib
from copy import deepcopy

from tests.support.github import description
from tests.support.github.routing import action, found, route
from tests.support.things import git

OWNER, COLLEAGUE, STRANGER = "owner", "colleague", "stranger"
"""The token's user, someone else with write access, and someone with none."""
REPOSITORY, FORK = {"id": 1, "full_name": "acme/shop"}, {"id": 2, "full_name": "other/shop"}
WEB = "https://github.example"
PERMISSIONS = {"maintain": "write", "triage": "read"}


class Clock:
    """Follows the real time in whole seconds, as GitHub shows it, until it is stopped."""

    def __init__(self):
        self._ahead, self._stopped_at = 0, None

    def stop(self):
        self._stopped_at = time.time()

    def advance(self, seconds):
        self._ahead += seconds

    def seconds(self):
        return int((self._stopped_at or time.time()) + self._ahead)

    def now(self):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.seconds()))


def user(login):
    kind = "Bot" if login.endswith("[bot]") else "User"
    return {"login": login, "id": zlib.crc32(login.encode()), "type": kind}


def described(repository):
    owner, name = repository["full_name"].split("/")
    return repository | {
        "name": name,
        "owner": user(owner),
        "fork": repository["id"] != REPOSITORY["id"],
        "default_branch": "main",
        "html_url": f"{WEB}/{owner}/{name}",
    }


class Repository:
    """`roles` maps a login to admin, maintain, write, triage, read or none."""

    def __init__(self, origin):
        self.origin, self.clock, self.lock = origin, Clock(), threading.RLock()
        self.login, self.roles = OWNER, {OWNER: "admin", COLLEAGUE: "write", STRANGER: "read"}
        self._ids, self._unsent = itertools.count(3_000_000_001), []  # real ones exceed 32 bits

    def sync(self):
        """Notice what has happened in the Git repository."""

    def branches(self, repository=None):
        form = "--format=%(refname:lstrip=2) %(objectname)"
        listed = git(repository or self.origin, "for-each-ref", form, "refs/heads")
        return dict(line.split() for line in listed.splitlines())

    @action
    def webhooks(self):
        """The (event, payload) of all that has happened since the last call, Relay's writes too."""
        unsent, self._unsent = self._unsent, []
        return [(event, description.payload(event, payload)) for event, payload in unsent]

    def _announce(self, event, what, by, **more):
        payload = {"action": what, "repository": described(REPOSITORY), "sender": user(by), **more}
        self._unsent.append((event, deepcopy(payload)))

    def _new(self, by, **fields):
        now, writer = self.clock.now(), self.roles.get(by) in ("admin", "maintain", "write")
        return {
            "id": (number := next(self._ids)),
            "node_id": f"N_{number}",
            "user": user(by),
            "author_association": "COLLABORATOR" if writer else "NONE",
            "created_at": now,
            "updated_at": now,
            **fields,
        }

    def _change(self, thing, **fields):
        thing.update(fields, updated_at=self.clock.now())
        return thing

    def _api(self, path):
        return f"{self.url}/repos/{REPOSITORY['full_name']}/{path}"

    def _web(self, path):
        return f"{WEB}/{REPOSITORY['full_name']}/{path}"

    @route("GET /user")
    def _get_user(self, request):
        return user(self.login) | {"user_view_type": "private", "two_factor_authentication": True}

    @route("GET ")
    def _get_repository(self, request):
        role = self.roles[self.login]
        may = {"admin": role == "admin", "push": role in ("admin", "maintain", "write")}
        return described(REPOSITORY) | {"permissions": may | {"pull": True}}

    @route("GET collaborators/{username}/permission")
    def _get_permission(self, request, username):
        role = found(self.roles, username)
        permission = PERMISSIONS.get(role, role)
        return {"permission": permission, "role_name": role, "user": user(username)}

    @route("GET branches/{branch}")
    def _get_branch(self, request, branch):
        return {"name": branch, "commit": {"sha": found(self.branches(), branch)}}

    @route("GET git/ref/{ref}")
    def _get_ref(self, request, ref):
        tips = {f"heads/{branch}": tip for branch, tip in self.branches().items()}
        return {"ref": f"refs/{ref}", "object": {"type": "commit", "sha": found(tips, ref)}}
