"""Calls to OpenAI's Responses API or a compatible server, for the transport and the decider."""

import json
from dataclasses import dataclass, replace
from typing import Any

import openai
from openai.types.responses import Response

from relay.base.errors import RelayError, Unavailable
from relay.contracts.cost import Cost
from relay.gateway.api_errors import ApiError
from relay.gateway.model_api import OPENAI, UNPROXIED, Meter, checked_key
from relay.gateway.prices import cost_of

TIMEOUT_SECONDS = 300
KEY_FIX = "Set a valid OPENAI_API_KEY."


@dataclass(frozen=True)
class Answer:
    text: str
    problem: str | None
    """Set when the response is a refusal, or is cut off."""
    model: str
    response_id: str
    tokens: int
    cost: Cost

    @classmethod
    def of(cls, response: Response, base_url: str) -> "Answer":
        usage = Meter(OPENAI, b"").read(response.to_json(warnings=False).encode())
        return cls(
            text=response.output_text,
            problem=_problem(response),
            model=response.model,
            response_id=response.id,
            tokens=usage.tokens,
            cost=cost_of(replace(usage, server=base_url)),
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
    setting = "GPT_RELAY_DECISION_MODEL"
    # Some servers enforce no schema, and others enforce it without showing it to the model.
    instructions += f"\n\nAnswer with JSON that follows this schema:\n{json.dumps(schema)}"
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
        raise translate(error, base_url, setting) from None
    if fault := server_fault(checked(response, base_url), setting):
        raise fault
    return Answer.of(response, base_url)


def client(api_key: str, base_url: str, seconds: float) -> openai.OpenAI:
    """The client's own retries are off: they could bill twice without a record."""
    return openai.OpenAI(
        api_key=checked_key(api_key, OPENAI.key_variable),
        base_url=base_url,
        max_retries=0,
        timeout=openai.Timeout(seconds, connect=10),
        http_client=openai.DefaultHttpxClient(mounts=UNPROXIED),
    )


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
    """TryLater if a retry may succeed; else Unavailable, with the server's message and the fix."""
    if isinstance(error, openai.APIStatusError):
        answer = error.response
        read = ApiError.of_response(answer.status_code, answer.headers, answer.content)
    else:
        read = ApiError.unreachable(f"{base_url}: {error.__cause__ or error}")
    return read.as_exception(KEY_FIX, model_setting) or Unavailable(str(read))


def server_fault(response: Response, model_setting: str) -> RelayError | None:
    """As `translate`, for a response that failed later. None if the request was at fault."""
    if response.status != "failed" or not response.error:
        return None
    return ApiError.of_event(dict(response.error)).as_exception(KEY_FIX, model_setting)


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
