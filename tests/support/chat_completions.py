"""One scripted reply, as OpenAI's Chat Completions API sends it."""

import json

from relay.ops.demo.streams import INPUT_TOKENS, OUTPUT_TOKENS, new_id

USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


def chat_reply(step, request):
    """The content type and the body. A stream reports its usage only if the request asks."""
    if "fails" in step:
        return "text/event-stream", f"data: {json.dumps({'error': step['fails']})}\n\n"
    message, finish = {"role": "assistant", "content": step.get("text")}, "stop"
    if "tool" in step:
        function = {"name": step["tool"], "arguments": json.dumps(step["input"])}
        call = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
        message["tool_calls"], finish = [call], "tool_calls"
    head = {"id": new_id("chatcmpl"), "created": 0, "model": request.get("model")}
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        whole = {**head, "object": "chat.completion", "choices": [choice], "usage": USAGE}
        return "application/json", json.dumps(whole)
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
    ]
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks = [*({**chunk, "usage": None} for chunk in chunks), {"choices": [], "usage": USAGE}]
    lines = [json.dumps({**head, "object": "chat.completion.chunk", **each}) for each in chunks]
    sent = lines[:1] if step.get("drop") else [*lines, "[DONE]"]
    return "text/event-stream", "".join(f"data: {line}\n\n" for line in sent)
