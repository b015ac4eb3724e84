"""The rules of a GitHub source, through which every event passes, by webhook or by poll.

A rule only starts or wakes a system job, which asks the API what is true now.
"""

from collections.abc import Callable
from dataclasses import dataclass

from relay.contracts.events import TRACE, Event
from relay.contracts.github import Hook
from relay.contracts.sources import GitHubSource, Rules
from relay.contracts.values import clip
from relay.store import registry
from relay.triggers.context import SystemJob
from relay.triggers.github import fix
from relay.triggers.github.following import service as following
from relay.triggers.github.issues import job as issue
from relay.triggers.github.proving import job as proving
from relay.triggers.github.reviewing import commands
from relay.triggers.github.reviewing import job as reviewing
from relay.triggers.machine import system_job_id
from relay.workflows import events

WAKING = ("workflow_run", "check_run", "check_suite", "pull_request")
"""The events that can resume a source's `workflow`."""


@dataclass(frozen=True)
class Rule:
    enabled: Callable[[Rules], object]
    events: tuple[str, ...]
    """The webhook events that it reads. A poll asks only for the lists behind these."""
    apply: Callable[[SystemJob, str, Rules, Hook], str | None]
    """Given the source's name. Returns the outcome as a sentence, or None if it does not apply."""
    sees_forks: bool = False
    """It hears of forks without --allow-forks, and itself keeps their code from running."""


def _fix(job: SystemJob, name: str, rules: Rules, hook: Hook) -> str | None:
    if not (hook.run and hook.ci_failed):
        return None
    return fix.enqueue(job, name, rules, hook.run, from_fork=hook.from_fork)


def _review(job: SystemJob, name: str, rules: Rules, hook: Hook) -> str | None:
    if not (hook.pull and (hook.action in reviewing.ACTIONS or hook.retargeted)):
        return None
    return reviewing.enqueue(job, name, rules, hook.pull)


RULES = (
    Rule(lambda rules: rules.fix, ("workflow_run",), _fix),
    Rule(lambda rules: rules.issue_task, issue.EVENTS, issue.apply),
    Rule(lambda rules: rules.review_pulls, ("pull_request",), _review),
    Rule(lambda rules: rules.review_pulls, commands.EVENTS, commands.apply),
    Rule(lambda rules: rules.prove_pulls, proving.EVENTS, proving.apply, sees_forks=True),
)


class Received(Event):
    type = "github.event_received"
    lane = TRACE
    text: str


class RunUpdated(Received):
    type = "github.workflow_updated"


class CheckUpdated(Received):
    type = "github.check_updated"


TRACE_EVENTS = {"workflow_run": RunUpdated, "check_run": CheckUpdated, "check_suite": CheckUpdated}


def events_read(source: GitHubSource) -> set[str]:
    """The events that the source's rules read."""
    read = {event for rule in _enabled(source) for event in rule.events}
    return read | set(following.EVENTS if source.rules and _follows(source.rules) else ())


def _follows(rules: Rules) -> bool:
    """Whether the source opens pull requests that Relay then follows."""
    return bool(rules.issue_task or (rules.fix and rules.fix.options.deliver == "pr"))


def apply(job: SystemJob, name: str, source: GitHubSource, hook: Hook, key: str | None) -> str:
    """Tell the source's workflow, apply each rule, and trace the outcome, which is returned.

    `key` tells the hooks of one job apart.
    """
    news, objection = _news(hook), hook.objection(source)
    if source.workflow:
        wakes = isinstance(news, events.Signal) and not objection
        told = news if wakes else TRACE_EVENTS.get(hook.event, Received)(text=news.text)
        job.send_event(source.workflow, told, key)
    outcomes = [
        rule.apply(job, name, source.rules, hook)
        for rule in _enabled(source)
        if source.rules
        and hook.event in rule.events
        and not hook.objection(source.but(allow_forks=source.allow_forks or rule.sees_forks))
    ]
    if source.rules and hook.event in following.EVENTS and not hook.from_fork:
        outcomes.append(following.wake(job, source.rules.repo, hook))
    if not (isinstance(news, events.Signal) or hook.event in events_read(source)):
        objection = None
    outcome = " ".join(filter(None, outcomes)) or objection or "No rule reads it."
    trace = Received(text=f"{news.text} {outcome}")
    job.send_event(system_job_id(registry.Kind.SOURCE, name), trace, key)
    return outcome


def _enabled(source: GitHubSource) -> list[Rule]:
    return [rule for rule in RULES if source.rules and rule.enabled(source.rules)]


def _news(hook: Hook) -> events.Signal | Received:
    where = f" on {clip(hook.branch, 200)}" if hook.branch else ""
    if hook.ci_failed:
        name = f" ({clip(hook.run.name or '', 200)})" if hook.run else ""
        return events.CiFailed(text=f"CI failed{where}{name}.")
    action = clip(hook.action or "", 100)
    if hook.pull:
        return events.PullRequestUpdated(text=f"Pull request {hook.pull.number}: {action}.")
    where = f" on #{hook.number}" if hook.number else where
    return Received(text=f"{hook.event} {action}".strip() + f"{where}.")
