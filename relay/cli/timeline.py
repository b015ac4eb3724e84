"""Prints a workflow's events, result and receipt in a terminal."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import click

from relay.cli import terminal
from relay.contracts.review import Review
from relay.contracts.values import clip, listing
from relay.engine.views import Document

OUTPUT_LINES = 15
INDENT = " " * 20
SHOWN_AT_THE_END = ("COMPLETE", "FAIL", "ASK_HUMAN", "REQUEST_APPROVAL")
Line = tuple[str, str]


class Timeline:
    def __init__(self, *, err: bool) -> None:
        self._err = err
        self._start: datetime | None = None

    def head(self, workflow: Document) -> None:
        objective = clip(workflow["objective"].strip().partition("\n")[0], 200)
        terminal.say(f"{workflow['run_id']}  {objective}", err=self._err, bold=True)
        terminal.say(
            f"in {workflow['workspace']}, decided by {workflow['decider']}", err=self._err, dim=True
        )

    def show(self, event: Document) -> None:
        at = datetime.fromisoformat(event["timestamp"])
        self._start = self._start or at
        clock = f"{(at - self._start).total_seconds():7.1f}s"
        for label, text in _lines(event["type"], event["payload"]):
            first, _, rest = terminal.plain(text).strip("\n").partition("\n")
            word, space, remainder = first.partition(" ")
            if label in ("claim", "check") and word in terminal.COLOURS:
                first = terminal.verdict(word) + space + remainder
            shown = first if label else click.style(first, dim=True)
            click.echo(f"{click.style(clock, dim=True)}  {label:<9} {shown}", err=self._err)
            for more in rest.split("\n") if rest else ():
                terminal.say(INDENT + more, err=self._err, dim=True)
            clock = " " * len(clock)

    def foot(self, view: Document) -> None:
        workflow, result, err = view["workflow"], view["result"], self._err
        waiting = [entry for entry in view["attention"] if entry["status"] == "OPEN"]
        summary = "" if waiting else terminal.plain(result["summary"])
        click.echo(f"\n{terminal.verdict(workflow['state'])}  {summary}".rstrip(), err=err)
        nodes = [(node["node_id"], node["state"], node["run_id"] or "") for node in view["nodes"]]
        terminal.table(nodes, coloured=1, err=err)
        for entry in waiting:
            show_attention(entry, err=err)
        if "PAUSED" in (workflow["state"], *(node["state"] for node in view["nodes"])):
            terminal.say(f"  relay workflow resume {workflow['run_id']}", err=err, fg="cyan")
        if workflow["tokens"]:
            terminal.say("\nUsage", err=err, bold=True)
            terminal.table(list(_usage(view)), err=err)
        if receipt := view["receipt"]:
            terminal.say("\nReceipt", err=err, bold=True)
            terminal.table([row for row in _receipt(receipt) if row[1]], err=err)
            if workflow["delivery"] == receipt["delivery"] == "patch" and result["changed_files"]:
                terminal.say(
                    f"\nTo write the change here: relay apply {workflow['run_id']}", err=err
                )


def show_attention(entry: Document, *, err: bool = False) -> None:
    terminal.say(f"{entry['attention_id']} ({entry['type']}): {entry['message']}", err=err)
    for command in entry["next"]:
        terminal.say(f"  {command}", err=err, fg="cyan")


def _lines(type: str, payload: dict[str, Any]) -> Iterator[Line]:
    match type:
        case "task.delegated":
            how = "" if payload["action"] == "DISPATCH" else f" ({payload['action']})"
            yield "attempt", f"{payload['number']}{how}"
        case "executor.started":
            sandbox = (
                "with NO SANDBOX" if payload["sandbox"] == "none" else f"in {payload['sandbox']}"
            )
            yield (
                "executor",
                f"{payload['executor']} {payload['version']} on {payload['runner']}, {sandbox}",
            )
        case "executor.progress":
            prefix = {"command": "$ ", "edit": "edited ", "warning": "warning: "}.get(
                payload["kind"], ""
            )
            if not (payload["kind"] == "message" and payload["text"].startswith("{")):  # the claim
                yield "", prefix + _last_lines(payload["text"])
        case "executor.completed":
            claim = payload["claim"]
            yield "claim", f"{claim['status']} {claim['summary']}".partition("\n")[0]
            yield from _work(payload["work"])
        case "node.started":
            yield "node", _one_line(f"{payload['node']['node_id']} is {payload['node']['run_id']}")
        case "node.ended":
            yield "node", _one_line(f"{payload['node']['node_id']} {payload['node']['status']}")
        case "executor.failed":
            yield "failed", _last_lines(payload["failure"]["message"])
            yield from _work(payload["work"])
        case "result.validated" | "result.rejected":
            for check in payload["verification"]["checks"]:
                yield "check", _check(check)
        case "review.requested":
            yield "review", f"{payload['run_id']} by {payload['transport']}"
        case "review.completed":
            review = Review.model_validate(payload["review"])
            yield "reviewed", review.doubt or review.summary
            for finding in review.findings:
                status = "" if finding.supported else ", unsupported"
                yield "finding", f"{finding.place} ({finding.severity}{status}) {finding.claim}"
        case "decision.made" if decision := payload["decision"]:
            reason = "" if decision["decision"] in SHOWN_AT_THE_END else f": {decision['reason']}"
            yield (
                "decision",
                f"{decision['decision']} by {payload['model'] or payload['decider']}{reason}",
            )
        case "decision.rejected":
            yield "rejected", payload["problem"]
        case "delivery.completed" if delivered := payload["delivered"]:
            commit = f" as {delivered['commit'][:12]}" if delivered["commit"] else ""
            yield (
                "delivered",
                f"by {delivered['mode']}{commit}{', and pushed' * delivered['pushed']}",
            )
        case "job.skipped":
            yield "skipped", f"by {payload['by']}: {payload['text']}"
        case "job.deferred":
            yield "deferred", payload["reason"]
        case "job.scheduled":
            yield "", f"trying again in {timedelta(seconds=round(payload['seconds']))}"
        case "executor.suspended":
            yield from _work(payload["work"])
        case "job.lost":
            yield "lost", f"{payload['worker']} has gone silent"
        case "human.input_required" | "approval.requested":
            yield (
                "waiting",
                f"{payload['attention']['attention_id']} ({payload['attention']['type']})",
            )
        case "github.ci_failed" | "github.pr_updated":
            yield "news", payload["text"] or type
        case _ if "by" in payload:
            yield (
                type.partition(".")[2],
                f"by {payload['by']}" + (f": {payload['text']}" if payload["text"] else ""),
            )


def _work(work: Document | None) -> Iterator[Line]:
    if work is None:
        return
    yield "changed", _one_line(listing(work["changed"], 10)) or "nothing"
    for label in ("dropped", "flagged"):
        for entry in work[label][:10]:
            yield label, _one_line(f"{entry['path']} ({entry['reason']})")
        if len(work[label]) > 10:
            yield label, f"and {len(work[label]) - 10} more"


def _check(check: Document) -> str:
    command = clip(_one_line(check["command"]), 200)
    if check["exit_code"] == 0:
        return f"PASS {command} ({check['seconds']:.1f} s)"
    ending = "timed out" if check["exit_code"] is None else f"exit {check['exit_code']}"
    return f"FAIL {command} ({ending})\n{_last_lines(check['tail'])}"


def _usage(view: Document) -> Iterator[Line]:
    total = view["workflow"]["tokens"]
    for attempt in view["attempts"]:
        spent = f"{attempt['tokens']:,} tokens in {attempt['seconds']:.0f} s"
        yield f"attempt {attempt['number']} ({attempt['executor']})", spent
    if rest := total - sum(attempt["tokens"] for attempt in view["attempts"]):
        yield "decisions and reviews", f"{rest:,} tokens"
    yield "total", f"{total:,} tokens"


def _receipt(receipt: Document) -> Iterator[Line]:
    yield "result", receipt["status"]
    yield "contract", receipt["contract_sha256"]
    yield "base tree", receipt["base_tree"]
    yield "delivered tree", receipt["delivered_tree"]
    yield "patch", receipt["patch_sha256"]
    for check in receipt["checks"]:
        yield "check output", f"{check['output_sha256']}  {clip(check['command'], 40)}"
    yield "flagged", listing([entry["path"] for entry in receipt["flagged_files"]])
    if receipt["executor"]:
        model = f" with {receipt['model']}" if receipt["model"] else ""
        yield (
            "executor",
            f"{receipt['executor']} {receipt['executor_version']}{model} on {receipt['runner']}",
        )
    yield "sandbox", receipt["sandbox"]
    yield "model access", receipt["access"]
    if review := receipt["review"]:
        passed = "passed" if review["passed"] else "NOT passed"
        yield "review", f"{review['run_id']} by {review['transport']}, {passed}"
    yield "tokens", f"{receipt['tokens']:,}"
    yield "recompute", f"relay verify {receipt['run_id']}"


def _last_lines(text: str) -> str:
    return "\n".join(text.split("\n")[-OUTPUT_LINES:])


def _one_line(text: str) -> str:
    return text.replace("\n", "\\n")
