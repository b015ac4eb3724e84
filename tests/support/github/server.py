"""What all routes share: the token, rate limits, ETags, pages, faults, and the checks."""

import hashlib
import json
import re
import threading
import traceback
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.github.description import Operation, Violation, rest
from tests.support.github.repository import REPOSITORY, Repository
from tests.support.github.routing import ROUTES, Listing, Refusal, Request

TOKEN = "dummy-github-token"
QUOTA, HOUR = 5000, 3600
# GitHub's own links name a repository by its id.
BY_NAME, BY_ID = f"/repos/{REPOSITORY['full_name']}", f"/repositories/{REPOSITORY['id']}"


class Handler(BaseHTTPRequestHandler):
    def handle_one(self):
        data = self.rfile.read(int(self.headers["content-length"] or 0))
        status, text, headers = self.server.answer(self.command, self.path, self.headers, data)
        try:
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": len(text.encode())}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())
        except ConnectionError:
            pass  # the test has killed the client

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = handle_one

    def log_message(self, *args):
        pass


class Listener(ThreadingHTTPServer):
    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Server(Repository):
    """Faults are set by a request's name, like "POST issues/1/comments", and happen once.

    - `mishaps[name]` is the (status, document[, headers]) given instead. Text is sent unchecked.
    - `lost_answers` has the names that take effect, and are then answered with a 502.
    - `before[name]` and `after[name]` are called around the effect, before the answer is sent.
    """

    def __init__(self, origin):
        super().__init__(origin)
        self.mishaps, self.lost_answers, self.before, self.after = {}, set(), {}, {}
        self.tokens, self.page_size = {TOKEN}, 100
        self.requests, self.writes, self.violations, self.sent_to_storage = [], [], [], []
        self.used, self._resets_at, self._slowed = 0, self.clock.seconds() + HOUR, (0, 403, True)
        rest()
        self._listener, self.storage = Listener(self._answer), Listener(self._download)
        self.url = self._listener.url

    def close(self):
        self.storage.close()
        self._listener.close()
        if self.violations:
            raise Violation("\n".join(dict.fromkeys(self.violations)))

    def revoke(self):
        self.tokens.clear()

    def restore(self):
        """Take the token again, and lift both rate limits."""
        self.tokens.add(TOKEN)
        self.used, self._slowed = 0, (0, 403, True)

    def exhaust_quota(self, seconds=HOUR):
        """The primary rate limit, until `clock` has moved on by `seconds`."""
        self.used, self._resets_at = QUOTA, self.clock.seconds() + seconds

    def slow_down(self, seconds=60, status=403, retry_after=True):
        """A secondary rate limit, until `clock` has moved on by `seconds`."""
        self._slowed = self.clock.seconds() + seconds, status, retry_after

    def _download(self, method, target, headers, data):
        self.sent_to_storage.append(headers["authorization"])
        return 200, self.logs[int(target[1:])], {}

    def _answer(self, method, target, headers, data):
        with self.lock:
            try:
                return self._checked_answer(method, urlsplit(target), headers, data)
            except Exception as error:  # noqa: BLE001 (`close` raises it in the test's thread)
                said = str(error) if isinstance(error, Violation) else traceback.format_exc()
                self.violations.append(said)
                return 400, json.dumps({"message": said}), {}

    def _checked_answer(self, method, url, headers, data):
        path = re.sub(f"^({BY_ID}|{BY_NAME})(?=/|$)", BY_NAME, url.path, flags=re.IGNORECASE)
        if (method, path) == ("POST", "/graphql"):  # which the description does not cover
            self.requests.append(request := Request("POST /graphql", body=json.loads(data)))
            fault = self._refusal(headers) or self.mishaps.pop(request.name, None)
            request.status, document, *more = fault or (200, self._graphql(request))
            return request.status, json.dumps(document), dict(*more)
        operation = Operation.find(method, path)
        arguments = operation.read_parameters("path", operation.arguments)
        query = operation.read_parameters("query", dict(parse_qsl(url.query, True)))
        name = f"{method} {re.sub(f'^{BY_NAME}(/|$)', '', path)}"
        self.requests.append(request := Request(name, query, operation.read_body(data)))
        status, document, *more = self._refusal(headers) or self._run(operation, request, arguments)
        sent = {"Content-Type": "application/json; charset=utf-8", **(more[0] if more else {})}
        if isinstance(document, Listing):
            document = self._page(document, url, query, sent)
        if not isinstance(text := document, str):
            whole = operation.reply(status, document)
            text = "" if whole is None else json.dumps(whole)
        if (method, status) == ("GET", 200):
            sent["ETag"] = f'W/"{hashlib.sha256(text.encode()).hexdigest()}"'
            if headers.get("if-none-match", "").removeprefix("W/") == sent["ETag"][2:]:
                status, text = 304, ""
                sent.pop("Link", None)
        request.status = status
        self.used = min(QUOTA, self.used + (status not in (304, 401)))
        return status, text, self._general_headers(status) | sent

    def _refusal(self, headers):
        now, (until, status, retry_after) = self.clock.seconds(), self._slowed
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if now >= self._resets_at:
            self.used, self._resets_at = 0, now + HOUR
        if scheme.lower() not in ("bearer", "token") or token not in self.tokens:
            return Refusal(401, "Bad credentials").answer
        if self.used >= QUOTA:
            return Refusal(403, "API rate limit exceeded for user ID 1.").answer
        if now < until:
            refusal = Refusal(status, "You have exceeded a secondary rate limit.")
            return *refusal.answer, {"Retry-After": until - now} if retry_after else {}
        return None

    def _run(self, operation, request, arguments):
        name = request.name
        self.before.pop(name, lambda: None)()
        if mishap := self.mishaps.pop(name, None):
            return mishap
        named = f"{arguments.pop('owner', '')}/{arguments.pop('repo', '')}"
        assert str(operation) in ROUTES, f"The stand-in has no route for {operation} yet."
        self.sync()
        try:
            if named not in ("/", REPOSITORY["full_name"]):
                raise Refusal(404, "Not Found")
            answer = ROUTES[str(operation)](self, request, **arguments)
        except Refusal as refusal:
            return refusal.answer
        if operation.method != "GET":
            self.writes.append(request)
        self.after.pop(name, lambda: None)()
        if name in self.lost_answers:
            self.lost_answers.remove(name)
            return Refusal(502, "Server Error").answer
        return answer if isinstance(answer, tuple) else (200, answer)

    def _page(self, listing, url, query, headers):
        size, page = min(query.get("per_page", 30), self.page_size), query.get("page", 1)
        last = -(-len(listing.entries) // size)
        pages = {"prev": page - 1, "first": 1} if page > 1 else {}
        pages |= {"next": page + 1, "last": last} if page < last else {}
        address, given = self.url + url.path.replace(BY_NAME, BY_ID), dict(parse_qsl(url.query))
        if pages:
            headers["Link"] = ", ".join(
                f'<{address}?{urlencode(given | {"page": number})}>; rel="{relation}"'
                for relation, number in pages.items()
            )
        entries = listing.entries[(page - 1) * size : page * size]
        whole = {"total_count": len(listing.entries), listing.key: entries, **listing.beside}
        return whole if listing.key else entries

    def _general_headers(self, status):
        quota = {"limit": QUOTA, "remaining": QUOTA - self.used, "used": self.used}
        quota |= {"reset": self._resets_at, "resource": "core"}
        headers = {f"x-ratelimit-{name}": value for name, value in quota.items() if status != 401}
        return headers | {"Date": formatdate(self.clock.seconds(), usegmt=True)}
