"""One turn of an agent, from the handshake to its claim."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import acp
from acp import schema
from pydantic import ValidationError

from relay import __version__
from relay.base.errors import Unavailable
from relay.contracts.result import Cause, Claim, Failure
from relay.contracts.values import clip
from relay.executors.acp import claim
from relay.executors.acp.channel import Channel
from relay.executors.acp.client import Client
from relay.executors.base import MAX_TEXT
from relay.gateway.server import Gateway
from relay.sandbox.process import Process

PROTOCOL = 1  # in protocol 2, a prompt's answer no longer marks the end of the turn
AUTH_REQUIRED = acp.RequestError.auth_required().code
START_SECONDS = 90
MOST_PROMPTS = 5
MOST_FAILED_CALLS = 3
"""In a row. Some agents retry for ever, where Relay would free the slot or ask a person."""
NOT_AN_AGENT = "Check that RELAY_ACP_COMMAND starts an agent in its ACP mode."
NO_LOGIN = (
    "The sandbox shows it none. In RELAY_ACP_COMMAND, set the variables that name its server "
    "and key to {url} and {key}."
)
DECLINED = (
    f"This project forbids that. Find another way, or say that you are blocked. {claim.REQUEST}"
)
REMINDER = f"If the task is not done, go on with it. {claim.REQUEST}"
STOP_REASONS = {
    "max_tokens": "The model reached its limit of tokens.",
    "max_turn_requests": "The agent reached its limit of model calls in one turn.",
    "refusal": "The model refused to go on.",
    "cancelled": "The agent cancelled its own turn.",
}
Opened = schema.NewSessionResponse | schema.LoadSessionResponse


class ModelKeepsFailing(Exception):
    pass


@dataclass
class Turn:
    name: str
    """The agent's program, for messages."""
    client: Client
    gateway: Gateway
    process: Process
    warnings: list[str] = field(default_factory=list)
    greeted: bool = False
    """The program has answered `initialize`."""

    def run(self) -> Claim | Failure:
        """Raises what the watchdog raised, once the agent has had time to cancel its turn."""
        assignment = self.client.assignment
        channel = Channel(self.process, assignment, self.client.stopping, self._check)
        try:
            ending = channel.run(self._connect(channel))
        except Unavailable:
            if channel.interruption is None:
                raise
        finally:
            self.client.end_message()
        if self.client.prompted:
            self.process.finish(assignment.watchdog)
        if isinstance(channel.interruption, ModelKeepsFailing):
            return Failure(cause=Cause.ERROR, message=str(self.gateway.fault))
        if channel.interruption:
            raise channel.interruption
        return ending

    def _check(self) -> None:
        if not self.greeted and self.client.assignment.watchdog.elapsed > START_SECONDS:
            raise Unavailable(f"{self.name} gave no answer in {START_SECONDS} s. {NOT_AN_AGENT}")
        if self.gateway.failed_calls >= MOST_FAILED_CALLS:
            raise ModelKeepsFailing

    async def _connect(self, channel: Channel) -> Claim | Failure:
        async with acp.connect_to_agent(cast(acp.Client, self.client), channel) as self._agent:
            cancelling = asyncio.create_task(self._cancel_when_stopping())
            try:
                return await self._work(await self._open_session())
            except ConnectionError:
                said = f"exited with {self.process.exit_code} and no result. {self.process.stderr}"
                return self._failure(Cause.NO_RESULT, said)
            except acp.RequestError as error:
                return self._refusal(error)
            except ValidationError as error:
                where, what = ((first := error.errors()[0])["loc"], first["msg"])
                return self._failure(Cause.ERROR, f"broke the protocol at {list(where)}: {what}")
            finally:
                cancelling.cancel()
                await asyncio.wait([cancelling])

    async def _open_session(self) -> str:
        """Returns the prompt, which retells the session to an agent that could not load it."""
        session, can_load = self.client.session, await self._initialize()
        loaded = await self._load() if can_load and session.files else None
        await self._set_effort(loaded or await self._begin())
        prompt = self.client.assignment.prompt
        whole = session.retold(prompt) if session.task and not loaded else prompt
        session.add_prompt(prompt)
        return f"{whole}\n{claim.REQUEST}"

    async def _initialize(self) -> bool:
        """Returns whether the agent can load a session."""
        relay = schema.Implementation(name="relay", version=__version__)
        answer = await self._agent.initialize(PROTOCOL, schema.ClientCapabilities(), relay)
        self.greeted = True
        if answer.protocol_version != PROTOCOL:
            raise Unavailable(
                f"{self.name} speaks version {answer.protocol_version} of the Agent Client "
                f"Protocol, and Relay speaks version {PROTOCOL}."
            )
        if about := answer.agent_info:
            self.client.assignment.record_text(clip(f"{about.name} {about.version}", 200))
        return bool(answer.agent_capabilities and answer.agent_capabilities.load_session)

    async def _load(self) -> Opened | None:
        try:
            return await self._agent.load_session(
                cwd=self.client.workdir, session_id=self.client.session.agent_session
            )
        except acp.RequestError as error:
            self._warn(
                f"{self.name} could not load its session, so it is told the history: {error}"
            )
            return None

    async def _begin(self) -> Opened:
        opened = await self._agent.new_session(cwd=self.client.workdir)
        self.client.session.agent_session = opened.session_id
        return opened

    async def _set_effort(self, opened: Opened) -> None:
        if (effort := self.client.assignment.effort) is None:
            return
        for option in opened.config_options or ():
            if option.category == "thought_level":
                with suppress(acp.RequestError):
                    session_id = self.client.session.agent_session
                    await self._agent.set_config_option(option.id, session_id, effort)
                    return
        self._warn(f"{self.name} has no effort `{effort}` for this model, and uses its default.")

    async def _work(self, prompt: str) -> Claim | Failure:
        """Prompt until there is a claim. Some agents stop at a refusal, and models forget."""
        client, message = self.client, ""
        for _ in range(MOST_PROMPTS):
            if client.stopping.is_set():
                break
            client.prompted, client.declined = True, False
            answer = await self._agent.prompt(
                client.session.agent_session, [schema.TextContentBlock(type="text", text=prompt)]
            )
            message = client.end_message()
            if reason := STOP_REASONS.get(answer.stop_reason):
                return Failure(cause=Cause.ERROR, message=reason)
            if found := claim.find_claim(message):
                return found
            if self._model_is_failing or (prompt == REMINDER and not client.declined):
                break
            prompt = DECLINED if client.declined else REMINDER
        said = f"The last message holds no {{status, summary, blockers}}: {message}"
        return Failure(cause=Cause.NO_RESULT, message=said[:MAX_TEXT])

    async def _cancel_when_stopping(self) -> None:
        await self.client.stopping.wait()
        with suppress(ConnectionError):
            if self.client.prompted:
                await self._agent.cancel(self.client.session.agent_session)
            else:
                await self._agent.close()

    @property
    def _model_is_failing(self) -> bool:
        return bool(self.gateway.fault or self.client.assignment.budget.problem())

    def _refusal(self, error: acp.RequestError) -> Failure:
        said = f"{error} {json.dumps(error.data)}" if error.data else str(error)
        if error.code == AUTH_REQUIRED and not self._model_is_failing:
            raise Unavailable(f"{self.name} asks for a login ({clip(said, 500)}). {NO_LOGIN}")
        return self._failure(Cause.ERROR, f"failed: {said}")

    def _failure(self, cause: Cause, what: str) -> Failure:
        """Before the prompt, the fault lies in the stored session or else in the user's setup."""
        message = f"{self.name} {what}".strip()[:MAX_TEXT]
        if self.client.prompted:
            return Failure(cause=cause, message=message)
        if self.client.session.files:
            return Failure(cause=Cause.SESSION_LOST, message=message)
        raise Unavailable(f"{message}\nIt opened no session. {NOT_AN_AGENT}")

    def _warn(self, text: str) -> None:
        self.warnings.append(text[:MAX_TEXT])
        self.client.assignment.note("warning", text)
