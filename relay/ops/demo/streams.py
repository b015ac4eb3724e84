"""One reply of a model, as the events that each vendor's API streams."""

import json
import uuid
from typing import Any

Json = dict[str, Any]
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


def responses_events(step: Json, model: str) -> list[Json]:
    """A step has a `text`, or a `tool` with its `input`. An `item` is sent as it is."""
    if "item" in step:
        item = step["item"]
    elif "text" in step:
        content = [{"type": "output_text", "text": step["text"], "annotations": []}]
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": content}
    else:
        call = {"name": step["tool"], "arguments": json.dumps(step["input"])}
        item = {"type": "function_call", "call_id": new_id("call"), **call}
    response = {"id": new_id("resp"), "object": "response", "model": model}
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    completed = {**response, "status": "completed", "output": [item], "usage": usage}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": completed},
    ]


def messages_events(step: Json, model: str) -> list[Json]:
    block: Json
    if "text" in step:
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": step["text"]}
    else:
        block = {"type": "tool_use", "id": new_id("toolu"), "name": step["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
        stop = "tool_use"
    message = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
    }
    usage = {"output_tokens": OUTPUT_TOKENS}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def as_stream(events: list[Json]) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"
