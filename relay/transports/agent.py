"""Codex or Claude Code as a reviewer, in a sandbox that holds only the manifest's files."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from relay.base import limits
from relay.base.errors import NoAnswer, Unavailable
from relay.base.files import remove
from relay.contracts.conversation import Mark, Thread
from relay.contracts.result import Cause, Failure
from relay.contracts.values import listing
from relay.executors.base import Agent, Assignment, Transcript
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import Sandbox, SandboxSpec
from relay.transports.base import Reply, Turn, lay_out, quoted

FOLDER = Path("/review")
DEFAULT_TIMEOUT = 1200
STALL_SECONDS = 600


@dataclass(frozen=True)
class AgentTransport:
    agent: Agent
    sandbox: Callable[[], Sandbox]

    def version(self) -> str:
        offer = self.agent.offer()
        if offer.problem:
            raise Unavailable(offer.problem)
        self.sandbox()
        return offer.version

    def ask(self, turn: Turn) -> Reply:
        prompt, caveats = _with_files(turn)
        resume = (
            Transcript(turn.thread.id, turn.transcript)
            if turn.thread and turn.thread.id and turn.transcript
            else None
        )
        folder, used = Path(tempfile.mkdtemp(prefix="relay-review-")), list[int]()
        try:
            (files := folder / "files").mkdir()
            lay_out(turn.attachments, files)
            variables = {"PATH": f"/usr/local/bin{os.pathsep}{os.defpath}", "LANG": "C.UTF-8"}
            assignment = Assignment(
                prompt=prompt,
                sandbox=self.sandbox(),
                sandbox_spec=SandboxSpec(
                    files, FOLDER, folder, Path("/home/relay"), variables, lent={FOLDER: files}
                ),
                watchdog=Watchdog(turn.timeout or DEFAULT_TIMEOUT, STALL_SECONDS, turn.stopped),
                progress=lambda kind, text: None,
                on_tokens=used.append,
                model=turn.model,
                resume=resume,
                read_only=True,
            )
            exchange = self.agent.converse(assignment, turn.schema)
        finally:
            remove(folder)
        if isinstance(exchange.ending, Failure):
            passing = exchange.ending.cause in (Cause.STALLED, Cause.TIMED_OUT, Cause.NO_RESULT)
            raise NoAnswer(exchange.ending.message, tokens=sum(used), retryable=passing)
        assert isinstance(exchange.ending, str), "a reviewer's requests are declined"
        if exchange.sandbox_error:
            caveats.append(
                f"Every command of the reviewer failed ({exchange.sandbox_error}). "
                "Run `relay doctor`."
            )
        transcript = exchange.transcript
        return Reply(
            text=exchange.ending,
            thread=Thread(id=transcript.session_id) if transcript else None,
            transcript=transcript.data if transcript else None,
            provider_run_id=exchange.message_id,
            model=exchange.model,
            tokens=sum(used),
            caveats=tuple(caveats),
        )

    def abandon(self, thread: Thread | None, mark: Mark) -> None:
        """The agent ends with its sandbox."""


def _with_files(turn: Turn) -> tuple[str, list[str]]:
    """Relay cannot tell what an agent has read, so what it must see is put in the prompt."""
    sections, unseen, room = [turn.prompt], [], limits.SHOWN
    for attachment in sorted(turn.attachments, key=lambda attachment: not attachment.essential):
        if len((text := quoted(attachment)).encode()) <= room:
            sections.append(text)
            room -= len(text.encode())
        else:
            sections.append(f"{attachment.name} is too long to show. Read it in {FOLDER}.")
            unseen += [attachment.name] if attachment.essential else []
    caveat = f"Past {limits.spell(limits.SHOWN)}, so perhaps not read: {listing(unseen)}."
    return "\n\n".join(sections), [caveat] if unseen else []
