"""The answer to an agent's request for permission."""

from relay.contracts.operations import Operation, Permission, flags_needed
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip
from relay.workflows.state import State

OPERATION_LENGTH = 8000
REASON_LENGTH = 500


def judge(spec: WorkflowSpec, state: State, operation: Operation) -> bool | Permission:
    """Return True if the task authorizes the operation, False if no one can, else what to ask."""
    needed, recognised = flags_needed(operation, spec)
    if spec.denied_flags.intersection(needed):
        return False
    missing = next((flag for flag in needed if flag not in state.flags(spec)), None)
    if missing is None and (recognised or operation.operation_id in state.allowed):
        return True
    if missing is None and len(operation.text) > OPERATION_LENGTH:
        return False  # a person would be granting what they were not shown
    return Permission(
        operation_id=operation.operation_id,
        operation=clip(operation.text, OPERATION_LENGTH),
        reason=clip(operation.reason, REASON_LENGTH),
        flag=missing,
    )
