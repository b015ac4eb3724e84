"""A workflow's logs: the whole output of its agents, checks and setup, found in its events."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Row

from relay.base.errors import NotFound
from relay.contracts.events import Progress
from relay.contracts.values import Prose, Value, listing
from relay.executors.base import PREFIXES
from relay.sandbox.process import LEFT_OUT
from relay.store import artifacts
from relay.store import events as event_log
from relay.workflows import events
from relay.workflows import store as workflow_store

AGENT, SETUP = "agent", "setup"
PAGE = 2000


class OutputStored(Progress):
    """Its `text` is the log's name."""

    type = "output.stored"
    kind: str = "log"
    command: Prose | None
    output: str


class Log(Value):
    attempt: int
    name: str
    command: str | None
    """None for an agent."""
    text: str
    left_out: int
    """How many bytes of its middle were past the limit."""
    from_timeline: bool
    """It holds only the timeline's lines, as its run goes on, was lost or was cancelled."""


@dataclass
class _Run:
    """An agent runs again within an attempt after an approval, a rate limit or a lost runner."""

    artifact: str | None = None
    timeline: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Source:
    """A log that has not been read yet."""

    attempt: int
    name: str
    command: str | None
    runs: list[_Run]

    @property
    def is_main(self) -> bool:
        """False for a check's earlier try, and for its run on another tree."""
        return "." not in self.name

    def read(self, connection: Connection) -> Log:
        text = "".join(
            artifacts.get(connection, run.artifact).decode(errors="replace")
            if run.artifact
            else "".join(f"{line}\n" for line in run.timeline)
            for run in self.runs
        )
        return Log(
            attempt=self.attempt,
            name=self.name,
            command=self.command,
            text=text,
            left_out=sum(map(int, LEFT_OUT.findall(text))),
            from_timeline=any(run.timeline and not run.artifact for run in self.runs),
        )


def check_name(number: int) -> str:
    return f"check-{number}"


def find(
    connection: Connection, run_id: str, name: str | None = None, attempt: int | None = None
) -> list[Source]:
    """The logs of one attempt or of all, in order. A `name`, or a command, picks the newest one."""
    state = workflow_store.load(connection, run_id).state
    artifacts.check_kept(connection, run_id)
    if attempt is not None and not 1 <= attempt <= len(state.attempts):
        raise NotFound(f"{run_id} has no attempt {attempt}: it has made {len(state.attempts)}.")
    numbers = {each.attempt_id: each.number for each in state.attempts}
    found = _numbered(list(_sources(connection, run_id, numbers)))
    found = [source for source in found if attempt in (None, source.attempt)]
    if name is None:
        return found
    if named := [s for s in found if name == s.name or (name == s.command and s.is_main)]:
        return named[-1:]
    names = listing(list(dict.fromkeys(source.name for source in found)), 20) or "none"
    where = f"Attempt {attempt} of {run_id}" if attempt else run_id
    raise NotFound(f"{where} has no log `{name}`. It has: {names}.")


def _sources(connection: Connection, run_id: str, numbers: dict[str, int]) -> Iterator[Source]:
    """An agent's source is yielded when it starts, and filled as its later events are read."""
    agents: dict[int, list[_Run]] = {}
    running: _Run | None = None
    for row in _events(connection, run_id):
        attempt = numbers.get(row.attempt_id, 0)
        match row.type:
            case events.ExecutorStarted.type:
                if attempt not in agents:
                    yield Source(attempt, AGENT, None, agents.setdefault(attempt, []))
                agents[attempt].append(running := _Run())
            case Progress.type if running:
                line = event_log.whole_payload(connection, row.payload)
                running.timeline.append(PREFIXES.get(line["kind"], "") + line["text"])
            case OutputStored.type:
                stored = OutputStored(**event_log.whole_payload(connection, row.payload))
                if stored.text == AGENT and running:
                    running.artifact = stored.output
                else:
                    yield Source(attempt, stored.text, stored.command, [_Run(stored.output)])
            case events.VerificationStarted.type:
                running = None
            case events.Verified.type | events.Refuted.type:
                checks = event_log.whole_payload(connection, row.payload)["verification"]["checks"]
                for number, check in enumerate(checks, start=1):
                    name = check_name(number)
                    yield Source(attempt, name, check["command"], [_Run(check["output"])])


def _events(connection: Connection, run_id: str) -> Iterator[Row[Any]]:
    cursor = 0
    while rows := event_log.after(connection, run_id, cursor, PAGE):
        yield from rows
        cursor = rows[-1].cursor


def _numbered(sources: list[Source]) -> list[Source]:
    """Where a check ran again in one attempt, the run before the last is `NAME~1`, and so on."""
    later = Counter((source.attempt, source.name) for source in sources)
    renamed = []
    for source in sources:
        later[key := (source.attempt, source.name)] -= 1
        renamed.append(
            replace(source, name=f"{source.name}~{later[key]}") if later[key] else source
        )
    return renamed
