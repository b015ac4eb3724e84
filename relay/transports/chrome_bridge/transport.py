"""ChatGPT in the user's own Chrome, in a background tab that Chrome Bridge drives."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from relay.base import clock
from relay.base.errors import NeedsUser, NoAnswer, Refused, RelayError, TryLater, Unavailable
from relay.contracts.conversation import Mark, Thread
from relay.sandbox.process import TICK, Watchdog
from relay.transports.base import Attachment, Reply, Turn, write_attachments
from relay.transports.chrome_bridge import ORIGIN_VARIABLE, command_line, images
from relay.transports.chrome_bridge.chat_page import Page
from relay.transports.chrome_bridge.command_line import INSTALL, Client, NotDone, UnknownSession
from relay.transports.chrome_bridge.owned_tab import OwnedTab

TIMEOUT_SECONDS = 600
LOAD_SECONDS = 60
UPLOAD_SECONDS = 180
BLANK_POLLS = 6
# Typing slows with every line: 10,000 of them hang the tab for minutes.
MAX_TYPED_LINES = 400
MAX_TYPED_CHARACTERS = 50_000


class ChromeBridge:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables

    def installed(self) -> bool:
        try:
            return command_line.find(self._variables) is not None
        except Unavailable:
            return True  # misconfigured, which is no reason to send files to another model

    def version(self) -> str:
        self._endpoint()
        return "chrome-bridge"

    def diagnose(self) -> dict[str, Any]:
        """The `chromeBridge` entry of GPT-Control's diagnosis."""
        if not self.installed():
            return {"available": False, "installed": False, "install": INSTALL}
        origin = "GPT_CONTROL_BRIDGE"
        try:
            origin = self._client().origin
            return {"available": True, "origin": origin, "endpoint": self._endpoint()}
        except (TryLater, Unavailable) as error:
            return {"available": False, "installed": True, "origin": origin, "reason": str(error)}

    def ask(self, turn: Turn) -> Reply:
        client = replace(self._client(), stopped=turn.stopped)
        thread = turn.thread or Thread()
        tab = OwnedTab(client, self._site(), thread, lambda known: turn.record(known, None))
        poll = command_line.milliseconds(self._variables, "GPT_CONTROL_POLL_MS", 2000) / 1000
        deadline = clock.awake() + (turn.timeout or TIMEOUT_SECONDS)
        # The browser may read an upload at any time, so the copies stay until the end.
        with TemporaryDirectory(prefix="relay-upload-") as folder:
            try:
                reply = _BrowserTurn(turn, tab, poll, deadline).run(Path(folder))
            except Refused as error:
                raise NoAnswer(str(error)) from None
            except NoAnswer:
                tab.set_state("needs_user")
                raise
        tab.set_state("completed")
        return reply

    def abandon(self, thread: Thread | None, mark: Mark) -> None:
        with suppress(RelayError):
            tab = OwnedTab(self._client(), self._site(), thread or Thread())
            if tab.session(None) and (page := tab.read()).stop_button:
                baseline = mark.baseline_message_count
                if (
                    baseline is None or page.answer_count <= baseline + 1
                ):  # else a later turn is running
                    tab.click(page.stop_button)

    def close(self, thread: Thread, conversation_id: str) -> None:
        """Close the conversation's tab. Raises Refused if that is no longer Relay's."""
        if not thread.id:
            return
        tab = OwnedTab(self._client(), self._site(), thread)
        if session := tab.session(conversation_id):
            try:
                if session.get("tabIds") and thread.tab_id is not None:
                    tab.url()
                with suppress(UnknownSession):
                    tab.client.call("taskSession", "close", thread.id)
            except NeedsUser as error:
                raise Refused(str(error)) from None

    def _client(self) -> Client:
        if client := command_line.find(self._variables):
            return client
        raise Unavailable(f"Chrome Bridge is not installed. {INSTALL}")

    def _endpoint(self) -> str:
        client = self._client()
        self._site()
        client.token()
        return client.endpoint()

    def _site(self) -> str:
        named = self._variables.get(ORIGIN_VARIABLE) or "https://chatgpt.com"
        if not re.fullmatch(r"https?://[\w.-]+(:\d+)?/?", named):
            raise Unavailable(f"{ORIGIN_VARIABLE} is {named!r}. Write it as https://host[:port].")
        return named.lower().rstrip("/")


@dataclass
class _BrowserTurn:
    """Sends one prompt in the tab, and waits for its answer."""

    turn: Turn
    tab: OwnedTab
    poll: float
    deadline: float

    def run(self, folder: Path) -> Reply:
        mark = self.turn.mark or self._send(folder)
        page = self._wait_for_answer(mark.baseline_message_count or 0)
        return Reply(
            text=page.text,
            thread=self.tab.thread,
            provider_run_id=f"assistant_turn_{page.answer_count}",
            image_urls=page.image_urls,
            image_paths=self._save_images(page),
        )

    def _send(self, folder: Path) -> Mark:
        turn, tab = self.turn, self.tab
        text, files = _message(turn)
        tab.open(turn.kind, turn.conversation_id, to_send=True)
        page = self._wait_for_page(self._is_idle, "idle composer", LOAD_SECONDS)
        assert page.composer
        mark = Mark(baseline_message_count=page.answer_count)
        tab.set_state("working")
        if files:
            tab.upload(list(dict.fromkeys(write_attachments(files, folder))))
        tab.client.fill(tab.thread.tab_id, page.composer, text)
        # The button is disabled until the uploads are through, and a click on it would be lost.
        page = self._wait_for_page(
            lambda page: bool(page.send_button), "send button", UPLOAD_SECONDS
        )
        assert page.send_button
        turn.record(tab.thread, mark)
        try:
            tab.click(page.send_button)
        except NotDone:
            raise
        except TryLater as error:
            raise NeedsUser(f"The prompt may have been sent; look at its tab. {error}") from None
        # Until the conversation shows its own URL, the site's marks it as begun.
        tab.thread = tab.thread.but(url=tab.thread.url or tab.site)
        turn.record(tab.thread, mark.but(accepted=True))
        return mark

    def _is_idle(self, page: Page) -> bool:
        """Whether a prompt can be typed. Wait for the history, or an old answer would seem new."""
        loaded = page.message_count > 0 or not self.tab.has_conversation_url
        return bool(page.composer) and loaded and not page.stop_button

    def _wait_for_page(self, ready: Callable[[Page], bool], what: str, seconds: float) -> Page:
        """Return the page once it is `ready`, and has not changed between two reads."""
        previous, problem = None, None
        for _ in self._ticks(min(self.poll, 0.5), clock.awake() + seconds):
            try:
                page, problem = self.tab.read(), None
            except TryLater as error:
                previous, problem = None, error
                continue
            if page == previous and page.wants_login:
                raise NeedsUser(f"{self.tab.site} wants a login. Log in in Chrome, and ask again.")
            if page == previous and ready(page):
                return page
            previous = page
        raise problem or NeedsUser(
            f"The page shows no {what}, so nothing was sent. Look at its tab, and ask again."
        )

    def _wait_for_answer(self, baseline: int) -> Page:
        last, repeats, problem, opened = Page(), 0, "", self.turn.mark is None
        for _ in self._ticks(self.poll, self.deadline):
            try:
                if not opened:
                    self.tab.open(self.turn.kind, self.turn.conversation_id, to_send=False)
                page, opened, problem = self.tab.read(adopt_url=True), True, ""
            except TryLater as error:  # the prompt is out, so the only thing to do is wait
                opened, problem = False, f" {error}"
                continue
            except (Unavailable, NeedsUser) as error:
                raise NeedsUser(f"The prompt was sent. {error}", text=last.text) from None
            if page.answer_count <= baseline:
                page = replace(page, text="", image_urls=(), finished=False)
            last, repeats = page, repeats + 1 if page == last else 0
            drawn = self.turn.kind == "image" and page.image_urls
            if page.finished and repeats and (page.text or drawn):
                return page
            if page.finished and repeats >= BLANK_POLLS:
                raise NoAnswer("The answer is blank. Look at its tab, and ask again.")
            if page.wants_login and repeats:
                message = f"{self.tab.site} wants a login. Log in in Chrome to see the answer."
                raise NeedsUser(message, text=page.text)
        if last.answer_count > baseline or last.stop_button or problem:
            message = f"The answer was unfinished at the deadline. Read it in its tab.{problem}"
            raise NeedsUser(message, text=last.text)
        raise NoAnswer("No answer had begun by the deadline. Look at the conversation's tab.")

    def _save_images(self, page: Page) -> tuple[str, ...]:
        folder, run_id = self.turn.output_dir, self.turn.run_id
        if self.turn.kind != "image" or not folder:
            return ()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            paths = images.download(page.image_urls, folder, run_id, self._raise_if_stopped)
            if not paths:
                paths = [folder / f"{run_id}.screenshot.png"]
                self.tab.client.call("screenshot", self.tab.thread.tab_id, *paths)
        except (OSError, TryLater, Unavailable, NoAnswer) as error:
            message = f"No image could be saved; take it from the tab. {error}"
            raise NoAnswer(message, text=page.text) from None
        return tuple(map(str, paths))

    def _ticks(self, interval: float, until: float) -> Iterator[None]:
        """Yield now and then every `interval` seconds, up to `until` or the turn's deadline."""
        while True:
            yield
            if clock.awake() >= min(until, self.deadline):
                return
            wake = min(clock.awake() + interval, self.deadline)
            while (left := wake - clock.awake()) > 0:
                self._raise_if_stopped()
                time.sleep(min(left, TICK))

    def _raise_if_stopped(self) -> None:
        Watchdog(float("inf"), stopped=self.turn.stopped).check()


def _message(turn: Turn) -> tuple[str, list[Attachment]]:
    """What to type and what to upload. A prompt that is too long to type goes as a file."""
    if len(turn.prompt) <= MAX_TYPED_CHARACTERS and turn.prompt.count("\n") < MAX_TYPED_LINES:
        return turn.prompt, list(turn.attachments)
    file = Attachment(f"prompt-{turn.run_id}.txt", turn.prompt.encode())
    text = f"My message is the attached file {file.name}. Read all of it, and answer it."
    return text, [file, *turn.attachments]
