"""Prints a workflow's events in a terminal, as they happen."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import click

from relay.base import excerpt
from relay.cli import proof_text, terminal
from relay.cli.terminal import one_line
from relay.contracts.result import Check, Verification
from relay.contracts.review import Review
from relay.contracts.values import clip, listing
from relay.contracts.wait import Wait
from relay.engine.views import Document
from relay.workflows import display
from relay.workflows.state import NodeRun

OUTPUT_LINES, MOST_FILES = 15, 10
INDENT = " " * 20
SHOWN_AT_THE_END = ("COMPLETE", "FAIL", "ASK_HUMAN", "REQUEST_APPROVAL")
VERDICT_ENDS = {"claim": " ", "check": " ", "proof": ":"}
Line = tuple[str, str]


class Timeline:
    def __init__(self, *, err: bool) -> None:
        self._err = err
        self._start: datetime | None = None
        self._verifying = False

    def head(self, workflow: Document) -> None:
        objective = clip(workflow["objective"].strip().partition("\n")[0], 200)
        terminal.say(f"{workflow['run_id']}  {objective}", err=self._err, bold=True)
        race = workflow["race_id"]
        role = f"a racer of {race}" if race else f"decided by {workflow['decider']}"
        whose = " by ".join(filter(None, (workflow["project"], workflow["person"])))
        terminal.say(f"{whose}, in {workflow['workspace']}, {role}", err=self._err, dim=True)

    def waiting(self, wait: Wait) -> None:
        """On stderr, since it is no event: a later `relay watch` will not show it."""
        terminal.note(INDENT + one_line(wait.text))

    def show(self, event: Document) -> None:
        at = datetime.fromisoformat(event["timestamp"])
        self._start = self._start or at
        clock = f"{(at - self._start).total_seconds():7.1f}s"
        if event["type"] in ("executor.started", "verification.started"):
            self._verifying = event["type"] == "verification.started"
        for label, text in _lines(event["type"], event["payload"], self._verifying):
            first, _, rest = terminal.plain(text).strip("\n").partition("\n")
            if label in VERDICT_ENDS:
                first = terminal.with_verdict(first, VERDICT_ENDS[label])
            shown = first if label else click.style(first, dim=True)
            click.echo(f"{click.style(clock, dim=True)}  {label:<9} {shown}", err=self._err)
            for more in rest.split("\n") if rest else ():
                terminal.say(INDENT + more, err=self._err, dim=True)
            clock = " " * len(clock)


def _lines(type: str, payload: dict[str, Any], verifying: bool) -> Iterator[Line]:
    match type:
        case "task.delegated":
            how = "" if payload["action"] == "DISPATCH" else f" ({payload['action']})"
            yield "attempt", f"{payload['number']}{how}"
        case "amendment.started":
            yield "amends", f"{payload['amends']}: {payload['text']}"
            yield from (("", notice) for notice in payload["notices"])
        case "workflow.amended":
            yield "amended", f"in {payload['run_id']} by {payload['by']}: {payload['text']}"
        case "session.lost":
            yield "session", "could not be resumed, so a new one is told of the work so far"
        case "executor.started":
            sandbox = (
                "with NO SANDBOX" if payload["sandbox"] == "none" else f"in {payload['sandbox']}"
            )
            yield (
                "executor",
                f"{payload['executor']} {payload['version']} on {payload['runner']}, {sandbox}",
            )
        case "executor.continued":
            files = f"{payload['files']} changed file{'s' * (payload['files'] != 1)}"
            session = "the same session" if payload["same_session"] else "a new session"
            yield "continued", f"from a checkpoint, with {files} and {session}"
        case "steer.delivered":
            yield "heard", clip(one_line(payload["text"]), 60)
        case "executor.progress" if verifying and payload["kind"] == "message":
            yield "relay", payload["text"]  # no agent runs during verification
        case "executor.progress":
            prefix = {"command": "$ ", "edit": "edited ", "warning": "warning: "}.get(
                payload["kind"], ""
            )
            if not (payload["kind"] == "message" and payload["text"].startswith("{")):  # the claim
                yield "", prefix + excerpt.of_end(payload["text"], OUTPUT_LINES)
        case "executor.completed" | "race.won":
            if type == "race.won":
                yield "winner", f"racer {payload['node_id']}. {payload['reason']}"
            claim = payload["claim"]
            first, more, _ = claim["summary"].strip().partition("\n")
            yield "claim", f"{claim['status']} {first}{' …' * bool(more)}"
            yield from _work(payload["work"])
        case "node.started" | "node.ended":
            yield _node(NodeRun.model_validate(payload["node"]), started=type == "node.started")
        case "graph.rerun" | "graph.continued":
            said = f": {payload['text']}" if payload["text"] else ""
            yield (
                "rerun",
                f"of {listing(payload['node_ids']) or 'no node'}, by {payload['by']}{said}",
            )
            yield from (("", notice) for notice in payload["notices"])
        case "race.tied":
            yield "tied", "Those with the best grade run each other's new tests."
        case "race.compared" if tally := payload["rival_tests"]:
            passed = f"{tally['passed']} of {tally['total']} pass"
            yield "racer", f"{payload['node_id']} ran its rivals' new tests: {passed}"
        case "executor.failed":
            yield "failed", excerpt.of_failure(payload["failure"]["message"])
            yield from _work(payload["work"])
        case "result.validated" | "result.rejected":
            yield from _verification(Verification.model_validate(payload["verification"]))
        case "review.requested":
            yield "review", f"{payload['run_id']} by {payload['transport']}"
        case "review.completed":
            yield from _review(Review.model_validate(payload["review"]))
        case "decision.made" if decision := payload["decision"]:
            reason = "" if decision["decision"] in SHOWN_AT_THE_END else f": {decision['reason']}"
            yield (
                "decision",
                f"{decision['decision']} by {payload['model'] or payload['decider']}{reason}",
            )
        case "decision.rejected":
            yield "rejected", payload["problem"]
        case "landing.queued":
            yield "landing", f"after {listing(payload['behind'])}"
        case "landing.merged":
            yield from _merged(payload)
        case "delivery.completed" if delivered := payload["delivered"]:
            yield from _delivered(delivered)
        case "delivery.applied_by_hand":
            yield "delivery", display.applied_by_hand(payload["by"], merged=payload["merged"])
        case "job.skipped":
            yield "skipped", f"by {payload['by']}: {payload['text']}"
        case "job.deferred":
            yield "deferred", payload["reason"]
        case "job.scheduled":
            yield "", f"trying again in {timedelta(seconds=round(payload['seconds']))}"
        case "executor.suspended":
            yield from _work(payload["work"])
        case "job.lost":
            yield (
                "lost",
                f"{payload['worker']} has {'died' if payload.get('died') else 'gone silent'}",
            )
        case "human.input_required" | "approval.requested":
            yield (
                "waiting",
                f"{payload['attention']['attention_id']} ({payload['attention']['type']})",
            )
        case "github.ci_failed" | "github.pr_updated":
            yield (
                "news",
                (payload["text"] or type) + (f" ({by})" if (by := payload.get("by")) else ""),
            )
        case _ if "by" in payload:
            yield (
                type.partition(".")[2],
                f"by {payload['by'] or 'Git'}"
                + (f": {text}" if (text := payload.get("text")) else ""),
            )


def _review(review: Review) -> Iterator[Line]:
    label = "reviewed" if review.was_given else "no review"
    yield label, f"Not an approval. {review.doubt}" if review.doubt else review.summary
    for finding in review.findings:
        standing = finding.standing if finding.supported else "unsupported"
        status = f", {standing}" if standing else ""
        yield "finding", f"{finding.place} ({finding.severity}{status}) {finding.claim}"


def _delivered(delivered: Document) -> Iterator[Line]:
    commit = f" as {delivered['commit'][:12]}" if delivered["commit"] else ""
    yield "delivered", f"by {delivered['mode']}{commit}{', and pushed' * delivered['pushed']}"
    yield from (("", remark) for remark in display.delivery_remarks(delivered))


def _merged(payload: Document) -> Iterator[Line]:
    yield "merged", f"with {listing(payload['landed']) or 'the working tree, which has changed'}"
    conflicts = [*payload["work"]["unresolved"], *payload["unmerged"], *payload["repeated"]]
    if conflicts:
        yield "conflict", one_line(listing(sorted(conflicts), MOST_FILES))


def _node(run: NodeRun, *, started: bool) -> Line:
    if run.executor is None:
        return "node", one_line(f"{run.node_id} {f'is {run.run_id}' if started else run.status}")
    if started:
        return "racer", f"{run.node_id} is {run.run_id}, with {run.executor}"
    return "racer", f"{run.node_id} ended. {excerpt.of_failure(run.summary)}"


def _work(work: Document | None) -> Iterator[Line]:
    if work is None:
        return
    yield "changed", one_line(listing(work["changed"], MOST_FILES)) or "nothing"
    for entry in work["dropped"][:MOST_FILES]:
        yield "dropped", one_line(f"{entry['path']} ({entry['reason']})")
    if rest := len(work["dropped"][MOST_FILES:]):
        yield "dropped", f"and {rest} more"
    if flagged := [f"{entry['path']} {entry['reason']}" for entry in work["flagged"]]:
        yield "", one_line(listing(flagged, 3))


def _verification(verification: Verification) -> Iterator[Line]:
    proof = verification.proof
    for check in verification.checks:
        yield "check", _check(check, with_output=not proof_text.names_failures_of(check, proof))
    if proof:
        yield "proof", proof.summary
        yield from proof_text.findings(proof, verification.checks)


def _check(check: Check, *, with_output: bool) -> str:
    command = clip(one_line(check.command), 200)
    if check.exit_code == 0:
        return f"PASS {command} ({check.seconds:.1f} s)"
    return f"FAIL {command} ({check.ending})\n{check.failing_part * with_output}"
