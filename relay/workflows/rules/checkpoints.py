"""What becomes of an attempt's checkpoints. It has one at most: each replaces the one before."""

from relay.contracts.operations import Permission
from relay.workflows.state import Checkpoint, State


def recorded(state: State, checkpoint: Checkpoint) -> State:
    """Keep the checkpoint. Only setbacks with no progress between them count towards a limit."""
    attempt = state.attempts[-1]
    before = attempt.checkpoint.work.tree if attempt.checkpoint else attempt.start_tree
    losses = state.losses if checkpoint.work.tree == before else 0
    return state.with_last(checkpoint=checkpoint).but(losses=losses, deferrals=0)


def continuing_from(state: State, checkpoint: Checkpoint, asked: Permission | None = None) -> State:
    """Make the attempt's next run start with these files and this session."""
    return state.with_last(
        work=checkpoint.work,
        start_tree=checkpoint.work.tree,
        resumes=checkpoint.session,
        suspended=True,
        asked=asked,
        checkpoint=None,
    )


def superseded(before: State, after: State) -> set[str]:
    """The trees and artifacts of checkpoints that `before` names, and `after` nowhere does."""
    if replaced := _parts(before) - _parts(after):
        named = after.model_dump_json()
        return {part for part in replaced if part not in named}
    return set()


def _parts(state: State) -> set[str]:
    if (attempt := state.last) is None:
        return set()
    saved = [attempt.checkpoint] if attempt.checkpoint else []
    if attempt.is_continued and attempt.work and attempt.status in ("QUEUED", "RUNNING"):
        saved.append(Checkpoint(work=attempt.work, session=attempt.resumes))
    return {
        *(each.work.tree for each in saved),
        *(each.work.patch for each in saved if each.work.changed),  # empty, it is any empty log too
        *(each.session.file for each in saved if each.session),
    }
