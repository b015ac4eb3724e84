"""`relay run --batch`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from relay.base import limits
from relay.base.errors import InvalidInput, RelayError
from relay.cli import terminal
from relay.cli.common import Call
from relay.contracts import task_list
from relay.contracts.spec import Options
from relay.contracts.task_list import Skip, Skipped, TaskList
from relay.contracts.values import clip, listing
from relay.workflows.intake import batch
from relay.workflows.intake.batch import AGAIN, Again, BatchResult, BatchTask
from relay.workflows.intake.submission import Draft

SKIPPED_AS = {
    Skip.CHECKED: "checked",
    Skip.HEADING: "a heading or comment",
    Skip.COMMENT: "a heading or comment",
    Skip.CODE: "code",
    Skip.PROSE: "prose",
    Skip.REPEATED: "a repeat of an earlier task",
}


def run_batch(call: Call, file: str, options: Options, again: Again | None, dry_run: bool) -> None:
    settings, (listed, source) = call.settings(), _read(file)
    checked = batch.check(listed, source, Path.cwd(), options, settings)
    _say_skipped(listed.skipped)
    done: list[BatchTask] = []
    with call.connect(settings) as client:

        def start(draft: Draft, key: str) -> str | None:
            for notice in draft.notices:
                terminal.note(notice)
            return None if dry_run else client.submit(draft, key)

        try:
            for task in batch.submit(client.engine, checked, start, again):
                done.append(task)
                terminal.say(_row(task), err=call.json)
        except (KeyboardInterrupt, RelayError) as error:
            if done or isinstance(error, KeyboardInterrupt):
                terminal.note(
                    f"Stopped after {len(done)} of {len(listed.items)} tasks, which go on. "
                    "The same command queues the rest, and none twice."
                )
            if isinstance(error, RelayError):
                raise
            sys.exit(terminal.INTERRUPTED)
    result = BatchResult(tasks=tuple(done), skipped=listed.skipped)
    call.reply(result.model_dump(mode="json"), _summary(done, dry_run))


def _read(file: str) -> tuple[TaskList, str]:
    if file != "-":
        return batch.read(Path(file))
    if len(data := sys.stdin.buffer.read(limits.DOCUMENT + 1)) > limits.DOCUMENT:
        raise InvalidInput("stdin", [f"is over {limits.spell(limits.DOCUMENT)}; split it"])
    return task_list.parse(data, "stdin"), "stdin"


def _say_skipped(skipped: Sequence[Skipped]) -> None:
    for words in dict.fromkeys(SKIPPED_AS[each.reason] for each in skipped):
        spans = [
            f"{each.line}-{each.last_line}" if each.last_line > each.line else str(each.line)
            for each in skipped
            if SKIPPED_AS[each.reason] == words
        ]
        noun = "line" if len(spans) == 1 and spans[0].isdigit() else "lines"
        terminal.say(f"Skipped as {words}: {noun} {listing(spans, 20)}", err=True, dim=True)


def _row(task: BatchTask) -> str:
    before = f"  (queued before: {task.earlier_state})" if task.earlier_state else ""
    first, more, _ = task.objective.partition("\n")
    title = clip(first + " …" * bool(more), 70)
    return f"{task.run_id or 'new':<10}  line {task.line:<3}  {title}{before}"


def _summary(tasks: Sequence[BatchTask], dry_run: bool) -> str:
    if not tasks:
        return "Every item is checked, so there is nothing to queue."
    earlier = [task.earlier_state for task in tasks if task.earlier_state]
    new = len(tasks) - len(earlier)
    said = [f"\n{'Would queue' if dry_run else 'Queued'} {new or 'no'} task{'s' * (new != 1)}."]
    if earlier:
        said.append(f"{len(earlier)} had been queued before.")
    if AGAIN["failed"].intersection(earlier):
        said.append("To run those that failed or were cancelled again, add --again failed.")
    elif not new and AGAIN["ended"].intersection(earlier):
        said.append("To run those that have ended again, add --again ended.")
    return " ".join(said) + ("" if dry_run else "\nSee how they stand: relay inbox")
