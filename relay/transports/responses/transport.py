"""Asks in the API's background mode. A request is billed, so it is sent once and then polled."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2
import openai
from openai.types.responses import Response

from relay.base import clock
from relay.base.errors import Fenced, NeedsUser, NoAnswer
from relay.contracts.conversation import Mark, Thread
from relay.transports.base import Reply, Turn, numbered_listing
from relay.transports.responses import api as responses_api

DEFAULT_TIMEOUT = 3600
MIN_REQUEST_SECONDS = 30  # after a timeout, no one knows whether the request was billed
QUICKEST_POLL, SLOWEST_POLL = 0.2, 2
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
OVERLOADED = ("server_is_overloaded", "slow_down")
FORGOTTEN = "The server may not have kept this conversation's earlier turns."


@dataclass(frozen=True)
class ResponsesClient:
    api_key: str = field(repr=False)
    base_url: str
    default_model: str

    def version(self) -> str:
        return f"openai {openai.__version__}"

    def ask(self, turn: Turn) -> Reply:
        seconds = turn.timeout or DEFAULT_TIMEOUT
        with responses_api.client(
            self.api_key, self.base_url, max(seconds, MIN_REQUEST_SECONDS)
        ) as client:
            if turn.mark and turn.mark.provider_run_id:
                response_id, response = turn.mark.provider_run_id, None
            else:
                response = self._send(client, turn)
                response_id = response.id
                self._record_accepted(turn, Mark(accepted=True, provider_run_id=response_id))
            response = self._poll(client, turn, response_id, response, clock.awake() + seconds)
        answer = responses_api.Answer.of(response, self.base_url)
        if answer.problem:
            fault = responses_api.server_fault(response, "--model")
            raise NoAnswer(
                str(fault or f"No answer: {answer.problem}."),
                text=answer.text,
                tokens=answer.tokens,
                cost=answer.cost,
                retryable=bool(fault and fault.retryable),
            )
        forgot = _previous_id(turn) and not response.previous_response_id
        return Reply(
            text=answer.text,
            thread=Thread(id=answer.response_id),
            transcript=_history_to_keep(turn, response),
            caveats=(FORGOTTEN,) if forgot else (),
            provider_run_id=answer.response_id,
            model=answer.model,
            tokens=answer.tokens,
            cost=answer.cost,
        )

    def abandon(self, thread: Thread | None, mark: Mark) -> None:
        if mark.provider_run_id:
            self._cancel(mark.provider_run_id)

    def _cancel(self, response_id: str) -> bool:
        with (
            responses_api.client(self.api_key, self.base_url, MIN_REQUEST_SECONDS) as client,
            suppress(openai.APIError),
        ):
            client.responses.cancel(response_id)
            return True
        return False

    def _send(self, client: openai.OpenAI, turn: Turn) -> Response:
        request: dict[str, Any] = {
            "model": turn.model or self.default_model,
            "input": _messages(turn) if turn.transcript else _question(turn),
            "store": True,
        }
        if previous := _previous_id(turn):
            request["previous_response_id"] = previous
        if turn.schema:
            request["text"] = responses_api.strict_format("gpt_control_review", turn.schema)
        turn.record(None, Mark())
        try:
            try:
                response = client.responses.create(**request, background=True)
            except openai.BadRequestError as error:
                if "background" not in error.message.lower():
                    raise
                response = client.responses.create(**request)  # a local server without that mode
        except openai.APIError as error:
            rejected = isinstance(error, openai.APIStatusError) and (
                (error.status_code < 500 and error.status_code != 408) or error.code in OVERLOADED
            )
            if rejected or isinstance(error.__cause__, NEVER_SENT):
                raise responses_api.translate(error, self.base_url, "--model") from None
            raise NeedsUser(
                f"The request may have been billed, but no answer came ({error.message[:300]}). "
                "Relay does not send it again; submit it anew if you want to."
            ) from None
        return responses_api.checked(response, self.base_url)

    def _record_accepted(self, turn: Turn, mark: Mark) -> None:
        try:
            turn.record(None, mark)
        except Fenced:  # no one else knows the id, so no one else can stop the bill
            self.abandon(None, mark)
            raise

    def _poll(
        self,
        client: openai.OpenAI,
        turn: Turn,
        response_id: str,
        response: Response | None,
        deadline: float,
    ) -> Response:
        pause = QUICKEST_POLL if response else 0
        while response is None or response.status in ("queued", "in_progress"):
            time.sleep(pause)
            pause = min(SLOWEST_POLL, max(QUICKEST_POLL, pause * 1.3))
            if turn.stopped():
                raise Fenced("The job was stopped.")
            if clock.awake() > deadline:
                if not self._cancel(response_id):
                    raise NeedsUser(
                        f"{response_id} is late, and could not be cancelled. "
                        "It may still be billed."
                    )
                raise NoAnswer(
                    f"{response_id} did not finish in time, and was cancelled.", retryable=True
                )
            try:
                response = responses_api.checked(
                    client.responses.retrieve(response_id, timeout=MIN_REQUEST_SECONDS),
                    self.base_url,
                )
            except openai.APIError as error:
                if not (
                    failure := responses_api.translate(error, self.base_url, "--model")
                ).retryable:
                    raise NoAnswer(f"{response_id} could not be fetched. {failure}") from None
        return response


def _question(turn: Turn) -> str:
    return "\n\n".join([turn.prompt, *map(numbered_listing, turn.attachments)])


def _previous_id(turn: Turn) -> str | None:
    """The response to continue from, if the server holds the conversation."""
    return turn.thread.id if turn.thread and not turn.transcript else None


def _messages(turn: Turn) -> list[dict[str, str]]:
    return [*json.loads(turn.transcript or "[]"), {"role": "user", "content": _question(turn)}]


def _history_to_keep(turn: Turn, response: Response) -> bytes | None:
    """The conversation, if the next turn must send it again. Ollama, for one, stores nothing."""
    if _previous_id(turn) or (getattr(response, "store", False) and not turn.transcript):
        return None
    answer = {"role": "assistant", "content": response.output_text}
    return json.dumps([*_messages(turn), answer]).encode()
