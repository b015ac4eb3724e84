"""Size limits, in bytes unless named otherwise. docs/limits.md says what happens past each."""

KIB = 1024
MIB = 1024 * KIB

DOCUMENT = 1 * MIB
PROMPT_CHARACTERS = 500_000
COMMAND = 64 * KIB
CHECK_COUNT = 50
CRITERIA_COUNT = 30
CRITERIA = 6 * KIB
REPLY = 16 * KIB

FILE = 100 * MIB
SNAPSHOT = 2048 * MIB
SNAPSHOT_FILE_COUNT = 200_000
CHANGE = 200 * MIB
CHANGE_FILE_COUNT = 10_000

OUTPUT = 1 * MIB
PROTOCOL_LINE = 16 * MIB
MODEL_REQUEST = 32 * MIB
SESSION = 64 * MIB
TRACE_EVENT_COUNT = 5_000
EVENT_PAYLOAD = 16 * KIB
PACKET = 16 * KIB
GUIDANCE = 32 * KIB


def spell(size: int) -> str:
    return f"{size / MIB:,.0f} MiB" if size >= MIB else f"{size / KIB:,.0f} KiB"
