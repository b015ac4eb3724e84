"""The buttons that a state allows, with no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from relay.contracts.attention import Attention
from relay.contracts.authorization import Flag
from relay.contracts.spec import WorkflowSpec, is_agent
from relay.workflows.rules import amending, steering
from relay.workflows.state import Stage, State, Status


class Action(StrEnum):
    ACCEPT = "accept"
    REPLY = "reply"
    RETRY = "retry"
    MERGE = "merge"
    REJECT = "reject"
    GRANT = "grant"
    DENY = "deny"
    STEER = "steer"
    PAUSE = "pause"
    RESUME = "resume"
    CANCEL = "cancel"
    APPLY = "apply"
    AMEND = "amend"
    UNDO = "undo"
    DISMISS = "dismiss"


@dataclass(frozen=True)
class Button:
    action: Action
    label: str
    style: str = ""
    asks: str = ""
    """The label of its text box, if it takes text."""
    noun: str = ""
    confirm: str = ""
    """Only for what cannot be taken back."""


ACCEPT = Button(Action.ACCEPT, "Accept", "primary")
REPLY = Button(Action.REPLY, "Reply", asks="What should happen next?", noun="a reply")
RETRY = Button(Action.RETRY, "Retry")
MERGE = Button(Action.MERGE, "Merge and check", "primary")
REJECT = Button(Action.REJECT, "Reject", "danger", confirm="It ends for good, as failed.")
GRANT = Button(Action.GRANT, "Grant", "primary", confirm="It goes ahead at once.")
DENY = Button(Action.DENY, "Deny", "danger", confirm="The work that asked ends, as failed.")
STEER = Button(Action.STEER, "Steer", asks="What should the agent know?", noun="a steer")
PAUSE = Button(Action.PAUSE, "Pause")
RESUME = Button(Action.RESUME, "Resume", "primary")
CANCEL = Button(
    Action.CANCEL, "Cancel", "danger", confirm="It ends for good, and delivers nothing."
)
APPLY = Button(Action.APPLY, "Apply", "primary")
AMEND = Button(Action.AMEND, "Amend", asks="What should change?", noun="an amendment")
UNDO = Button(Action.UNDO, "Undo")
DISMISS = Button(Action.DISMISS, "Dismiss")

FOR_COMMAND = {
    "relay human reply {attention} --text accept": ACCEPT,
    "relay human reply {attention} --text 'what to do next'": REPLY,
    "relay human reply {attention} --text retry": RETRY,
    "relay human reply {attention} --text merge": MERGE,
    "relay human reply {attention} --text reject": REJECT,
    "relay approval grant {attention}": GRANT,
    "relay approval deny {attention}": DENY,
    "relay workflow resume {subject}": RESUME,
    "relay workflow cancel {subject}": CANCEL,
    "relay diff {subject}": None,  # the page shows it
}


def answering(subject: str, attention: Attention) -> tuple[list[Button], list[str]]:
    """Turn an Attention's next commands into buttons. Also return those that have none."""
    names = {"subject": subject, "attention": attention.attention_id}
    known = {command.format(**names): button for command, button in FOR_COMMAND.items()}
    commands = {step: step.partition("  # ")[0] for step in attention.next_steps}
    buttons = [known.get(command) for command in commands.values()]
    return [*filter(None, buttons)], [s for s, command in commands.items() if command not in known]


def worded(buttons: Sequence[Button], spec: WorkflowSpec, state: State) -> Iterator[Button]:
    """Say what an answer will do to this workflow, where that is not the usual."""
    flag = state.attention and state.attention.required_authorization
    for button in buttons:
        if button is ACCEPT and state.ending:
            yield replace(ACCEPT, label="Finish without delivering", style="")
        elif button is ACCEPT:
            yield _accept(spec, state)
        elif button is RESUME and state.stage is Stage.REVIEW:
            yield replace(RESUME, label="Review again")
        elif button is RESUME and state.stage is Stage.DELIVER:
            yield replace(
                RESUME, label="Deliver again", style="" if MERGE in buttons else "primary"
            )
        elif button is GRANT and flag:
            yield replace(GRANT, confirm=f"The flag {flag} stays on until this workflow ends.")
        else:
            yield button


def _accept(spec: WorkflowSpec, state: State) -> Button:
    button = ACCEPT
    if state.stage is Stage.REVIEW:
        button = replace(button, label="Accept anyway", style="")
    if spec.delivery == "branch" and Flag.GIT_PUSH in state.flags(spec):
        button = replace(button, confirm=f"Relay pushes the change to {spec.origin.branch}.")
    return button


def unended(spec: WorkflowSpec, state: State) -> Iterator[Button]:
    """What can be done to a workflow that has not ended, besides answering it."""
    if state.delivering:
        return
    if state.status is Status.PAUSED:
        yield RESUME
    if not spec.is_racer and steering.obstacle(spec, state) is None:
        yield STEER
    if state.status.working:
        yield PAUSE
    yield CANCEL


def ended(
    spec: WorkflowSpec, state: State, *, is_written: bool, is_listed: bool
) -> Iterator[Button]:
    """`is_written`: the change is in its working tree. `is_listed`: it is in the inbox."""
    is_writable = state.work and state.work.changed and not (spec.graph_id or spec.origin.mirror)
    is_a_patch = state.status is Status.COMPLETED and not (
        state.delivered and state.delivered.commit
    )
    is_agents_node = spec.graph_id and not spec.is_racer and is_agent(spec.executor)
    if is_writable and is_a_patch and not is_written:
        yield APPLY
    if is_agents_node or amending.obstacle(spec, state) is None:
        yield AMEND
    if is_writable and is_written:
        yield UNDO
    if is_listed:
        yield DISMISS
