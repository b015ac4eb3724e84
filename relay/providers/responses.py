"""OpenAI's Responses API, or a server that is compatible with it."""

from dataclasses import dataclass
from typing import Any

import openai

from relay.errors import TryLater, Unavailable

TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Answer:
    text: str
    problem: str | None
    """Set when the response is a refusal, or is cut off."""
    model: str
    response_id: str
    tokens: int


def ask(
    api_key: str,
    base_url: str,
    model: str,
    instructions: str,
    question: str,
    schema: dict[str, Any],
) -> Answer:
    """Send one request. The client's retries are off: they could bill twice without a record."""
    client = openai.OpenAI(
        api_key=api_key, base_url=base_url, max_retries=0, timeout=TIMEOUT_SECONDS
    )
    try:
        with client:
            response = client.responses.create(
                model=model,
                instructions=instructions,
                input=question,
                text={
                    "format": {
                        "type": "json_schema",
                        "name": "answer",
                        "strict": True,
                        "schema": schema,
                    }
                },
                store=False,
            )
    except openai.APIConnectionError as error:
        raise TryLater(f"{base_url} is out of reach: {error}") from None
    except openai.APIStatusError as error:
        said = f"{base_url} answered {error.status_code}: {error.message[:1000]}"
        busy = error.status_code in (408, 409, 429) or error.status_code >= 500
        if busy and error.code != "insufficient_quota":
            raise TryLater(said) from None
        raise Unavailable(f"{said} Check OPENAI_API_KEY and GPT_RELAY_DECISION_MODEL.") from None
    if not isinstance(response, openai.types.responses.Response) or response.output is None:
        raise Unavailable(f"{base_url} does not speak the Responses API. Check OPENAI_BASE_URL.")
    return Answer(
        text=response.output_text,
        problem=_problem(response),
        model=response.model,
        response_id=response.id,
        tokens=response.usage.total_tokens if response.usage else 0,
    )


def _problem(response: openai.types.responses.Response) -> str | None:
    if response.status != "completed":
        reason = f" ({response.incomplete_details.reason})" if response.incomplete_details else ""
        return f"the response is {response.status}{reason}"
    parts = [part for item in response.output if item.type == "message" for part in item.content]
    return next((f"the model refused: {p.refusal}" for p in parts if p.type == "refusal"), None)
