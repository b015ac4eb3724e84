"""An agent program as a transport. Its sandbox holds only the attached files and the snapshot."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from relay.base import limits, system
from relay.base.errors import NoAnswer, TryLater, Unavailable
from relay.base.files import remove
from relay.base.home import PARTS
from relay.base.settings import Settings
from relay.contracts.conversation import Mark, Thread
from relay.contracts.result import Cause, Failure
from relay.contracts.values import listing
from relay.executors.base import Agent, Assignment, SessionReader, Transcript
from relay.executors.descriptor import ExecutorDescriptor
from relay.executors.programs import working_sandbox
from relay.gateway.usage import TurnBudget
from relay.sandbox.caps.values import Caps
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import SandboxSpec
from relay.transports.base import Reply, Turn, numbered_listing, write_attachments

FOLDER = Path("/review")
PATH = f"{'/opt/homebrew/bin:' if system.MACOS else ''}/usr/local/bin:{os.defpath}"
DEFAULT_TIMEOUT = 1200
STALL_SECONDS = 600
SEARCH_FILTERS = (".ignore", ".rgignore")
CONTINUE = "A fault of the model's server interrupted you. Go on, and answer the last request."


@dataclass(frozen=True)
class AgentTransport:
    executor: ExecutorDescriptor
    settings: Settings

    def version(self) -> str:
        offer = self.executor.offer(self.settings)
        if offer.problem:
            raise Unavailable(offer.problem)
        working_sandbox(self.settings)
        return offer.version

    def ask(self, turn: Turn) -> Reply:
        agent = self.executor.create(self.settings)
        assert isinstance(agent, Agent)
        prompt, caveats = _prompt_with_files(turn)
        resume = (
            Transcript(turn.thread.id, turn.transcript)
            if turn.thread and turn.thread.id and turn.transcript
            else None
        )
        folder, used = Path(tempfile.mkdtemp(prefix="relay-review-")).resolve(), TurnBudget()
        sessions = list[SessionReader]()
        try:
            (files := folder / "files").mkdir()
            _write_files(turn, files)
            variables = {"PATH": PATH, "LANG": system.UTF8_LOCALE}
            assignment = Assignment(
                prompt=CONTINUE if turn.unfinished else prompt,
                sandbox=working_sandbox(self.settings),
                sandbox_spec=SandboxSpec(
                    files,
                    FOLDER,
                    folder,
                    Path("/home/relay"),
                    variables,
                    read_only_mounts={FOLDER: files},
                    hidden=[self.settings.home.path / part for part in PARTS],
                    key_files=self.settings.signing_key_files(),
                    caps=Caps.of(self.settings),
                ),
                watchdog=Watchdog(turn.timeout or DEFAULT_TIMEOUT, STALL_SECONDS, turn.stopped),
                progress=lambda kind, text: None,
                budget=used,
                model=turn.model,
                resume=resume,
                read_only=True,
                expose_session=sessions.append,
            )
            result = agent.run_turn(assignment, turn.schema)
        except (TryLater, Unavailable):
            if used.tokens:
                turn.save_unfinished(_reply(sessions[-1]() if sessions else None, used))
            raise
        finally:
            remove(folder)
        if isinstance(result.ending, Failure):
            temporary = result.ending.cause in (Cause.STALLED, Cause.TIMED_OUT, Cause.NO_RESULT)
            raise NoAnswer(
                result.ending.message, tokens=used.tokens, cost=used.cost, retryable=temporary
            )
        assert isinstance(result.ending, str), "a reviewer's requests are declined"
        if result.sandbox_error:
            caveats.append(
                f"Every command of the reviewer failed ({result.sandbox_error}). "
                "Run `relay doctor`."
            )
        return replace(
            _reply(result.transcript, used),
            text=result.ending.replace(str(files), str(FOLDER)),  # for a sandbox without mounts
            provider_run_id=result.message_id,
            model=result.model,
            caveats=tuple(caveats),
        )

    def abandon(self, thread: Thread | None, mark: Mark) -> None:
        """Nothing is left to stop: the agent ends with its sandbox."""


def _write_files(turn: Turn, folder: Path) -> None:
    write_attachments(turn.attachments, folder)
    if turn.write_snapshot:
        turn.write_snapshot(folder)
        for parent, _, names in os.walk(folder):  # they would hide files from the agent's searches
            for name in set(names).intersection(SEARCH_FILTERS):
                Path(parent, name).unlink()


def _reply(transcript: Transcript | None, used: TurnBudget) -> Reply:
    """A reply with a turn's session and usage, but no text."""
    return Reply(
        text="",
        thread=Thread(id=transcript.session_id) if transcript else None,
        transcript=transcript.data if transcript else None,
        tokens=used.tokens,
        cost=used.cost,
    )


def _prompt_with_files(turn: Turn) -> tuple[str, list[str]]:
    """The prompt with the files in it, and caveats. Relay cannot tell what an agent opens."""
    sections, unseen, bytes_left = [turn.prompt], [], limits.SHOWN
    for attachment in sorted(turn.attachments, key=lambda attachment: not attachment.essential):
        if len((text := numbered_listing(attachment)).encode()) <= bytes_left:
            sections.append(text)
            bytes_left -= len(text.encode())
        else:
            sections.append(
                f"{attachment.name} is too long to show. Read it in your working folder."
            )
            unseen += [attachment.name] if attachment.essential else []
    caveat = f"Past {limits.spell(limits.SHOWN)}, so perhaps not read: {listing(unseen)}."
    return "\n\n".join(sections), [caveat] if unseen else []
