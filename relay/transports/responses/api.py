"""Calls to OpenAI's Responses API or a compatible server, for the transport and the decider."""

from dataclasses import dataclass
from typing import Any

import openai
from openai.types.responses import Response

from relay.base.errors import RelayError, TryLater, Unavailable
from relay.gateway.api_errors import ApiError

TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Answer:
    text: str
    problem: str | None
    """Set when the response is a refusal, or is cut off."""
    model: str
    response_id: str
    tokens: int

    @classmethod
    def of(cls, response: Response) -> "Answer":
        return cls(
            text=response.output_text,
            problem=_problem(response),
            model=response.model,
            response_id=response.id,
            tokens=response.usage.total_tokens if response.usage else 0,
        )


def ask(
    api_key: str,
    base_url: str,
    model: str,
    instructions: str,
    question: str,
    schema: dict[str, Any],
) -> Answer:
    """Send one request with `store` off, and wait for the answer."""
    try:
        with client(api_key, base_url, TIMEOUT_SECONDS) as api:
            response = api.responses.create(
                model=model,
                instructions=instructions,
                input=question,
                text=strict_format("answer", schema),
                store=False,
            )
    except openai.APIError as error:
        raise translate(error, base_url, "GPT_RELAY_DECISION_MODEL") from None
    return Answer.of(checked(response, base_url))


def client(api_key: str, base_url: str, seconds: float) -> openai.OpenAI:
    """The client's own retries are off: they could bill twice without a record."""
    timeout = openai.Timeout(seconds, connect=10)
    return openai.OpenAI(api_key=api_key, base_url=base_url, max_retries=0, timeout=timeout)


def strict_format(name: str, schema: dict[str, Any]) -> Any:
    """The `text` parameter that holds the answer to `schema`."""
    return {"format": {"type": "json_schema", "name": name, "strict": True, "schema": schema}}


def checked(response: object, base_url: str) -> Response:
    """Raise unless this is a response: the client does not validate what it receives."""
    if not isinstance(response, Response) or not response.id:
        raise Unavailable(f"{base_url} does not speak the Responses API. Check OPENAI_BASE_URL.")
    response.output = response.output or []
    return response


def translate(error: openai.APIError, base_url: str, model_setting: str) -> RelayError:
    """TryLater if a retry may succeed; else Unavailable, which names `model_setting`."""
    if not isinstance(error, openai.APIStatusError):
        return TryLater(f"{base_url} is out of reach: {error}")
    detail = error.body.get("message") if isinstance(error.body, dict) else error.body
    said = f"{base_url} answered {error.status_code}: {str(detail)[:1000].rstrip('.')}."
    busy = error.status_code in (408, 409, 429) or error.status_code >= 500
    if busy and error.code != "insufficient_quota":
        answer = error.response
        return TryLater(said, ApiError.of_response(answer.status_code, answer.headers, b"").seconds)
    return Unavailable(f"{said} Check OPENAI_API_KEY and {model_setting}.")


def _problem(response: Response) -> str | None:
    if response.status != "completed":
        cause = (
            response.incomplete_details.reason
            if response.incomplete_details
            else response.error and response.error.message
        )
        return f"the response is {response.status}" + (f" ({cause})" if cause else "")
    parts = [part for item in response.output if item.type == "message" for part in item.content]
    return next((f"the model refused: {p.refusal}" for p in parts if p.type == "refusal"), None)
