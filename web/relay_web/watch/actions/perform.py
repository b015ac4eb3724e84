"""Carries out one request of a page, through the same Client as the command line."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from relay.base.errors import Conflict, InvalidInput, Refused, Unavailable
from relay.base.files import locked
from relay.client import Client
from relay.contracts.events import HumanReplied
from relay.contracts.spec import Options
from relay.contracts.values import Text, Value, listing, storable
from relay.contracts.wording import ACCEPT, REJECT
from relay.engine.steps import Engine
from relay.ops.stack.layout import Layout
from relay.store.tokens import Token
from relay.workflows import events
from relay.workflows import store as workflow_store
from relay.workflows.rules import requests
from relay_web.watch.actions import comments, projects
from relay_web.watch.actions.buttons import Action
from relay_web.watch.actions.comments import Comment
from relay_web.watch.actions.offers import Offer, Offers

Name = Annotated[Text, Field(max_length=200)]
Notify = Callable[[str], None]
DONE = {
    Action.ACCEPT: "Accepted {}.",
    Action.REPLY: "Replied to {}.",
    Action.RETRY: "Retrying {}.",
    Action.MERGE: "Merging {}.",
    Action.REJECT: "Rejected {}.",
    Action.GRANT: "Granted. {} goes on.",
    Action.DENY: "Denied the request of {}.",
    Action.PAUSE: "Paused {}.",
    Action.RESUME: "Resumed {}.",
    Action.CANCEL: "Cancelled {}.",
    Action.DISMISS: "Dismissed {}.",
}


class Stale(Refused):
    code = "stale"


class Keyed(Value):
    model_config = ConfigDict(extra="forbid")

    key: Name


class Act(Keyed):
    action: Action
    subject: Name
    seen: str
    patch: str | None = None
    """The hash of the patch that the page shows, if it shows one."""
    text: Annotated[str, AfterValidator(storable)] = ""
    comments: tuple[Comment, ...] = ()


class NewTask(Keyed):
    project: Name
    text: Text
    hold: bool = False
    """Leave the change as a patch."""


@dataclass(frozen=True)
class Done:
    message: str
    started: str | None = None
    """The id of the workflow that it started."""


@dataclass(frozen=True)
class Actor:
    """Acts for one token."""

    engine: Engine
    offers: Offers
    token: Token
    notify: Notify

    def perform(self, request: Act | NewTask) -> Done:
        # Without a stack the client hands over none of this process's variables, which are older
        # than those that the person's commands gave the runner.
        client = Client(self.engine, None, self.token.person)
        client.on_foreign = self.notify
        with self._stack_kept_up():
            if isinstance(request, NewTask):
                return self._start(client, request)
            return self._act(client, request, self._unchanged(request))

    def _stack_kept_up(self) -> AbstractContextManager[object]:
        stack = Layout(self.engine.settings.home)
        return locked(stack.use_lock, shared=True) if stack.is_running() else nullcontext()

    def _unchanged(self, act: Act) -> Offer:
        offer = self.offers.current(act.subject)
        is_about_the_diff = act.action in (Action.ACCEPT, Action.APPLY) and act.patch
        if is_about_the_diff and not (offer.patch or "").endswith(f"/{act.patch}"):
            raise Stale(f"Nothing was done: {act.subject} has a newer change than the one shown.")
        if act.seen != offer.seen:
            raise Stale(f"Nothing was done: {act.subject} has changed since the page showed it.")
        if act.action not in [button.action for button in offer.buttons]:
            raise Stale(f"Nothing was done: {act.subject} takes no {act.action} now.")
        return offer

    def _act(self, client: Client, act: Act, offer: Offer) -> Done:
        run_id, key, attention_id = act.subject, act.key, offer.attention_id or ""
        match act.action:
            case Action.ACCEPT | Action.REJECT | Action.RETRY | Action.MERGE:
                client.answer(HumanReplied, attention_id, act.action.value, key)
            case Action.REPLY:
                client.answer(HumanReplied, attention_id, self._reply(act), key)
            case Action.GRANT:
                client.answer(events.ApprovalGranted, attention_id, "", key)
            case Action.DENY:
                client.answer(events.ApprovalDenied, attention_id, "", key)
            case Action.PAUSE:
                client.pause(run_id, key=key)
            case Action.RESUME:
                client.resume(run_id, key=key)
            case Action.CANCEL:
                client.cancel(run_id, key=key)
            case Action.DISMISS:
                client.dismiss(run_id)
            case Action.STEER:
                return Done(f"Steered {run_id}. {client.steer(run_id, _text(act), key).outlook}")
            case Action.AMEND:
                return self._amend(client, act)
            case Action.APPLY | Action.UNDO:
                return self._write(client, act)
        return Done(DONE[act.action].format(run_id))

    def _reply(self, act: Act) -> str:
        """Only a button gives a verdict: typed words that would count as one are refused."""
        reply = HumanReplied(by=self.token.person, attention_id=act.seen, text=_text(act))
        word = requests.keyword(self._load(act.subject).state, reply)
        if word in ACCEPT | REJECT:
            verdict = Action.ACCEPT if word in ACCEPT else Action.REJECT
            raise Refused(
                f"Nothing was sent: Relay would take “{word}” to {verdict} the work. "
                "Write what the agent should do, or use the button."
            )
        return reply.text

    def _amend(self, client: Client, act: Act) -> Done:
        if not (spec := self._load(act.subject).spec).origin.mirror:
            command = f"relay amend {act.subject} 'what to change'"
            projects.require_own(self.engine, self.token, spec, command)
        started = client.amend(act.subject, _text(act), act.key, notify=self.notify)
        what = f"runs {act.subject} again" if spec.graph_id else f"amends {act.subject}"
        return Done(f"{started} {what}.", started)

    def _write(self, client: Client, act: Act) -> Done:
        spec, command = self._load(act.subject).spec, f"relay {act.action} {act.subject}"
        projects.require_own(self.engine, self.token, spec, command)
        root = spec.origin.root
        try:
            if act.action is Action.APPLY:
                paths = client.apply(act.subject, root, as_submitted=True, notify=self.notify)
                return Done(f"Applied: {listing(paths, 5)}")
            paths = client.undo(act.subject, root, notify=self.notify)
        except (Conflict, Unavailable) as error:  # these name flags, or what a shell may have
            raise projects.NeedsTerminal(f"{error} In a terminal:", spec, command) from error
        return Done(f"Undone: {listing(paths, 5)}" if paths else f"The change is not in {root}.")

    def _start(self, client: Client, task: NewTask) -> Done:
        spec = self._load(task.project).spec
        projects.require_own(self.engine, self.token, spec, "relay run 'the objective'")
        options = Options(deliver="patch" if task.hold else "apply", idempotency_key=task.key)
        run_id, notices = projects.start(client, spec, task.text, options)
        for notice in notices:
            self.notify(notice)
        return Done(f"Started {run_id}.", run_id)

    def _load(self, run_id: str) -> workflow_store.Workflow:
        with self.engine.database.autocommit() as connection:
            return workflow_store.load(connection, run_id)


def _text(act: Act) -> str:
    if act.comments:
        return comments.message(act.comments, act.text)
    if not act.text.strip():
        raise InvalidInput("the text", ["is blank; write what to do next"])
    return act.text
