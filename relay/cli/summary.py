"""Prints where a workflow stands: its proof, its state, what it waits for, and its receipt."""

from collections.abc import Iterator

import click

from relay.cli import proof_text, terminal
from relay.contracts.cost import CostSummary, spending
from relay.contracts.proof import Proof
from relay.contracts.values import clip
from relay.engine.views import Document
from relay.proof import display

Row = tuple[str, str]


def show(view: Document, *, err: bool) -> None:
    workflow, result = view["workflow"], view["result"]
    proof = Proof.model_validate(result["proof"])
    click.echo(err=err)
    proof_text.say_sentence(proof, err=err)
    proof_text.say_alterations(proof, err=err)
    _show_state(view, proof, err=err)
    if _shows_only_ends(view):
        terminal.say(f"\nThe whole output: relay logs {workflow['run_id']}", err=err)
    if view["racers"]:
        _show_racers(view["racers"], err=err)
    if workflow["tokens"]:
        terminal.say("\nUsage", err=err, bold=True)
        terminal.table(list(_usage(view)), err=err)
        if note := CostSummary.model_validate(workflow["cost"]).note:
            terminal.say(note, err=err, dim=True)
    if receipt := view["receipt"]:
        terminal.say("\nReceipt", err=err, bold=True)
        terminal.table([row for row in _receipt(receipt) if row[1]], err=err)
        if workflow["delivery"] == receipt["delivery"] == "patch" and result["changed_files"]:
            terminal.say(f"\nTo write the change here: relay apply {workflow['run_id']}", err=err)
        elif receipt["commit"]:
            terminal.say(f"\nThe change is on the branch {workflow['branch']}", err=err)
            if kept := workflow["kept_branch"]:
                terminal.say(f"The unmerged commit that it replaced is on {kept}", err=err)
            if url := workflow["pull_request"]:
                terminal.say(f"Pull request: {url}", err=err, bold=True)


def show_attention(entry: Document, *, err: bool = False) -> None:
    terminal.say(f"{entry['attention_id']} ({entry['type']}): {entry['message']}", err=err)
    for command in entry["next"]:
        terminal.say(f"  {command}", err=err, fg="cyan")


def _shows_only_ends(view: Document) -> bool:
    """Whether something went wrong, of whose output the timeline or an Attention has the end."""
    waits = any(entry["status"] == "OPEN" for entry in view["attention"])
    return any(
        attempt["failure"] or attempt["verified"] == "FAIL" or (waits and attempt["runner"])
        for attempt in view["attempts"]
    )


def _show_state(view: Document, proof: Proof, *, err: bool) -> None:
    workflow = view["workflow"]
    waiting = [entry for entry in view["attention"] if entry["status"] == "OPEN"]
    reason = view["result"]["summary"]
    reason = "" if waiting or reason == proof.summary else terminal.plain(reason)
    click.echo(f"{terminal.verdict(workflow['state'])}  {reason}".rstrip(), err=err)
    if wait := workflow["waiting_for"]:
        terminal.say(wait["text"], err=err, fg="yellow")
    nodes = [(node["node_id"], node["state"], node["run_id"] or "") for node in view["nodes"]]
    terminal.table(nodes, coloured=1, err=err)
    for entry in waiting:
        show_attention(entry | {"message": display.question(entry["message"], proof)}, err=err)
    if "PAUSED" in (workflow["state"], *(node["state"] for node in view["nodes"])):
        terminal.say(f"  relay workflow resume {workflow['run_id']}", err=err, fg="cyan")


def _show_racers(racers: list[Document], *, err: bool) -> None:
    terminal.say("\nRacers", err=err, bold=True)
    terminal.table([_racer(racer) for racer in racers], coloured=2, err=err)
    if losers := [racer["run_id"] for racer in racers if racer["reason"] and not racer["won"]]:
        hint = f"To read one that lost: relay watch {losers[0]}, or relay diff {losers[0]}"
        terminal.say(hint, err=err)


def _racer(racer: Document) -> tuple[str, ...]:
    result = "Won" if racer["won"] else "Lost" if racer["reason"] else racer["state"]
    grade = (racer["grade"] or ("not graded" if racer["summary"] else "")).capitalize()
    return racer["run_id"], racer["executor"], grade, result, racer["reason"]


def _usage(view: Document) -> Iterator[Row]:
    workflow = view["workflow"]
    for attempt in view["attempts"]:
        spent = f"{spending(attempt['tokens'], attempt['cost'])}, in {attempt['seconds']:.0f} s"
        yield f"attempt {attempt['number']} ({attempt['executor']})", spent
    if workflow["other_tokens"] or workflow["other_cost"]:
        yield "decisions and reviews", spending(workflow["other_tokens"], workflow["other_cost"])
    yield "total", spending(workflow["tokens"], workflow["cost"])


def _receipt(receipt: Document) -> Iterator[Row]:
    yield "result", receipt["status"]
    yield "project", receipt.get("project", "")
    yield "person", receipt.get("person", "")
    for grant in receipt.get("grants", ()):
        by = f" by {grant['by']}" if grant["by"] else ""
        yield "granted", f"{grant['flag'] or 'one operation'}{by}"
    yield "contract", receipt["contract_sha256"]
    if earlier := receipt.get("amends"):
        yield "amends", f"{earlier['receipt_sha256']}  {earlier['run_id']}"
    if fixes := receipt.get("fixes"):
        yield "fixes", f"{', '.join(fixes['findings'])} of {', '.join(fixes['reviews'])}"
    yield "base tree", receipt["base_tree"]
    yield "delivered tree", receipt["delivered_tree"]
    yield "patch", receipt["patch_sha256"]
    for check in receipt["checks"]:
        yield "check output", f"{check['output_sha256']}  {clip(check['command'], 40)}"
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
        for file in review.get("waived", ()):
            yield "waived", f"{file['path']} ({file['kind']}), by {file['waived_by']}"
    yield "tokens", f"{receipt['tokens']:,}"
    if cost := receipt.get("cost"):
        yield "cost", CostSummary.model_validate(cost).figure
    yield "recompute", f"relay verify {receipt['run_id']}"
