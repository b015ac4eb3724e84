"""A conversation's tab in Chrome. Relay touches no other."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from relay.base.errors import NeedsUser, NoAnswer, Refused, RelayError
from relay.contracts.conversation import Thread
from relay.contracts.values import clip
from relay.transports.chrome_bridge import chat_page
from relay.transports.chrome_bridge.command_line import Client, NotDone, UnknownSession

PREFIX = "gpt-control:"
CONVERSATION_URL = re.compile(r".*/c/[\w-]+")


@dataclass
class OwnedTab:
    """The one tab of a conversation's session."""

    client: Client
    site: str
    thread: Thread
    record: Callable[[Thread], None] = lambda thread: None

    @property
    def has_conversation_url(self) -> bool:
        return bool(CONVERSATION_URL.fullmatch(self.thread.url or ""))

    def session(self, conversation_id: str | None) -> dict[str, Any] | None:
        """The bridge's session, or None if it is gone. Raises Refused if it is not Relay's."""
        if not self.thread.id:
            return None
        try:
            found: dict[str, Any] = self.client.call("taskSession", "show", self.thread.id)
        except UnknownSession:
            return None
        name, tabs = str(found.get("name")), found.get("tabIds")
        named = name.startswith(PREFIX) and name.endswith(conversation_id or "")
        if not named or (tabs and self.thread.tab_id not in (None, tabs[0])):
            raise Refused(
                f"The bridge session {self.thread.id} is not as Relay left it, so Relay will not "
                "touch it. Close its tabs in Chrome, or start a new conversation."
            )
        return found

    def open(self, kind: str, conversation_id: str, *, to_send: bool) -> None:
        """Reuse the recorded tab, or else open a new one at the conversation's URL."""
        session = self.session(conversation_id)
        lost = self.thread.url and not self.has_conversation_url
        if session and session.get("tabIds") and self.thread.tab_id is not None:
            url = self.url()
            moved = self.has_conversation_url and url != self.thread.url
            # A turn that broke off may have left files in the composer, which no manifest lists.
            has_leftovers = to_send and session.get("state") != "completed" and not lost
            if not moved and not has_leftovers:
                return
        elif lost:
            raise NoAnswer("The tab is gone, and it never showed a URL. Start a new conversation.")
        if not session:
            created = self.client.call("taskSession", "create", f"{PREFIX}{kind}:{conversation_id}")
            self.update_thread(id=created["sessionId"], tab_id=None)
        opened = self.client.call(
            "taskSession", "navigate", self.thread.id, self.thread.url or self.site
        )
        self.update_thread(tab_id=opened["tabId"])

    def url(self) -> str:
        """The tab's URL without its query. Raises NeedsUser if the tab has left the site."""
        tab = next((t for t in self.client.call("getTabs") if t["id"] == self.thread.tab_id), None)
        if not tab or tab.get("status") == "loading" or not tab.get("url"):
            raise NotDone("The conversation's tab is closed or has not loaded. Try again.")
        url = re.split("[?#]", tab["url"])[0]
        if not f"{url}/".startswith(f"{self.site}/"):
            raise NeedsUser(
                f"The conversation's tab is at {clip(url, 200)}, not at {self.site}. "
                "Log in there if it asks, or else close the tab, and try again."
            )
        return url

    def read(self, *, adopt_url: bool = False) -> chat_page.Page:
        """Parse the page. With `adopt_url`, also save a new conversation's URL once it shows."""
        url = self.url()
        if self.has_conversation_url and url != self.thread.url:
            raise NeedsUser(f"The tab has left the conversation. Find it at {self.thread.url}.")
        if adopt_url and url != self.thread.url and CONVERSATION_URL.fullmatch(url):
            self.update_thread(url=url)
        with TemporaryDirectory(prefix="relay-page-") as folder:
            self.client.call("getHTML", self.thread.tab_id, file := Path(folder, "page.html"))
            return chat_page.read(file.read_text(encoding="utf-8", errors="replace"))

    def upload(self, paths: Sequence[Path]) -> None:
        self.client.call("uploadFile", self.thread.tab_id, 'input[type="file"]', *paths)

    def click(self, selector: str) -> None:
        self.client.call("click", self.thread.tab_id, selector)

    def set_state(self, state: str) -> None:
        """Label the tab group. A failure is ignored, since no turn depends on the label."""
        if self.thread.id:
            with suppress(RelayError):
                self.client.call("taskSession", "state", self.thread.id, state)

    def update_thread(self, **changes: object) -> None:
        """Change what is known of the conversation, and save it."""
        self.thread = self.thread.but(**changes)
        self.record(self.thread)
