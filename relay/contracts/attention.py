"""An Attention: a question or problem that waits for a person."""

from enum import StrEnum

from relay.contracts.authorization import Flag
from relay.contracts.values import Value


class AttentionType(StrEnum):
    DECISION = "DECISION"
    APPROVAL = "APPROVAL"
    SECURITY = "SECURITY"
    CAPABILITY = "CAPABILITY"
    FAILURE = "FAILURE"
    RECOVERY = "RECOVERY"


class Attention(Value):
    attention_id: str
    type: AttentionType
    message: str
    required_authorization: Flag | None = None
    next_steps: tuple[str, ...] = ()

    @property
    def is_approval(self) -> bool:
        return self.type in (AttentionType.APPROVAL, AttentionType.SECURITY)
