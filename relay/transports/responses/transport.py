"""The `responses` transport. A request is billed, so it is sent once, and then only looked up."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2
import openai
from openai.types.responses import Response

from relay.base.errors import Fenced, NeedsUser, NoAnswer
from relay.contracts.conversation import Mark, Thread
from relay.transports.base import Reply, Turn, quoted
from relay.transports.responses import api as responses_api

DEFAULT_TIMEOUT = 3600
SHORTEST_REQUEST = 30  # giving up on one leaves its fate unknown
QUICKEST_POLL, SLOWEST_POLL = 0.2, 2
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)


@dataclass(frozen=True)
class Background:
    api_key: str = field(repr=False)
    base_url: str
    default_model: str

    def version(self) -> str:
        return f"openai {openai.__version__}"

    def ask(self, turn: Turn) -> Reply:
        seconds = turn.timeout or DEFAULT_TIMEOUT
        with responses_api.client(
            self.api_key, self.base_url, max(seconds, SHORTEST_REQUEST)
        ) as client:
            if turn.mark and turn.mark.provider_run_id:
                response_id, response = turn.mark.provider_run_id, None
            else:
                response = self._send(client, turn)
                response_id = response.id
                self._accept(turn, Mark(accepted=True, provider_run_id=response_id))
            response = self._await(client, turn, response_id, response, time.monotonic() + seconds)
        tokens = response.usage.total_tokens if response.usage else 0
        if problem := responses_api.problem(response):
            raise NoAnswer(f"No answer: {problem}.", text=response.output_text, tokens=tokens)
        return Reply(
            text=response.output_text,
            thread=Thread(id=response.id),
            provider_run_id=response.id,
            model=response.model,
            tokens=tokens,
        )

    def abandon(self, thread: Thread | None, mark: Mark) -> None:
        if mark.provider_run_id:
            self._cancel(mark.provider_run_id)

    def _cancel(self, response_id: str) -> bool:
        with (
            responses_api.client(self.api_key, self.base_url, SHORTEST_REQUEST) as client,
            suppress(openai.APIError),
        ):
            client.responses.cancel(response_id)
            return True
        return False

    def _send(self, client: openai.OpenAI, turn: Turn) -> Response:
        request: dict[str, Any] = {
            "model": turn.model or self.default_model,
            "input": "\n\n".join([turn.prompt, *map(quoted, turn.attachments)]),
            "store": True,
        }
        if turn.thread:
            request["previous_response_id"] = turn.thread.id
        if turn.schema:
            request["text"] = responses_api.strictly("gpt_control_review", turn.schema)
        turn.record(None, Mark())
        try:
            try:
                response = client.responses.create(**request, background=True)
            except openai.BadRequestError as error:
                if "background" not in error.message.lower():
                    raise
                response = client.responses.create(**request)  # a local server without that mode
        except openai.APIError as error:
            rejected = (
                isinstance(error, openai.APIStatusError)
                and error.status_code < 500
                and error.status_code != 408
            )
            if rejected or isinstance(error.__cause__, NEVER_SENT):
                raise responses_api.translate(error, self.base_url, "--model") from None
            raise NeedsUser(
                f"The request may have been billed, but no answer came ({error.message[:300]}). "
                "Relay does not send it again; submit it anew if you want to."
            ) from None
        return responses_api.checked(response, self.base_url)

    def _accept(self, turn: Turn, mark: Mark) -> None:
        try:
            turn.record(None, mark)
        except Fenced:  # no one else knows the id, so no one else can stop the bill
            self.abandon(None, mark)
            raise

    def _await(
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
            if time.monotonic() > deadline:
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
                    client.responses.retrieve(response_id, timeout=SHORTEST_REQUEST), self.base_url
                )
            except openai.APIError as error:
                if not (
                    failure := responses_api.translate(error, self.base_url, "--model")
                ).retryable:
                    raise NoAnswer(f"{response_id} could not be fetched. {failure}") from None
        return response
