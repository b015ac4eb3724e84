"""Errors in the form that the vendors' servers send them, as steps for the scripted model.

Statuses, types and codes are those of platform.claude.com/docs/en/api/errors, of OpenAI's guide
to error codes, and of Codex's own handling of ChatGPT's server.
"""


def anthropic(status, kind, message, headers=(), **more):
    body = {
        "type": "error",
        "error": {"type": kind, "message": message, **more},
        "request_id": "req_scripted",
    }
    return {"status": status, "body": body, "headers": dict(headers)}


def openai(status, kind, code, message, headers=(), **more):
    error = {"message": message, "type": kind, "param": None, "code": code, **more}
    return {"status": status, "body": {"error": error}, "headers": dict(headers)}


INVALID = "invalid_request_error"
NO_QUOTA = "You exceeded your current quota, please check your plan and billing details."
ANTHROPIC = {
    "no credit": anthropic(
        400, INVALID, "Your credit balance is too low to access the Anthropic API."
    ),
    "spend limit": anthropic(400, INVALID, "You have reached your specified API usage limits."),
    "workspace limit": anthropic(
        400, INVALID, "You have reached your specified workspace API usage limits."
    ),
    "tier cap": anthropic(
        429,
        "rate_limit_error",
        "You have reached your API usage limits.",
        details={"error_code": "enforced_spend_limit_reached"},
    ),
    "payment": anthropic(402, "billing_error", "There is an issue with your payment details."),
    "bad key": anthropic(401, "authentication_error", "invalid x-api-key"),
    "forbidden model": anthropic(
        403, "permission_error", "Your API key does not have permission to use this model."
    ),
    "unknown model": anthropic(404, "not_found_error", "model: claude-nonesuch"),
    "rate limit": anthropic(
        429, "rate_limit_error", "This would exceed your rate limit.", {"retry-after": "30"}
    ),
    "overload": anthropic(529, "overloaded_error", "Overloaded"),
    "overload in a stream": {"fails": {"type": "overloaded_error", "message": "Overloaded"}},
    "long prompt": anthropic(400, INVALID, "prompt is too long: 250000 tokens > 200000 maximum"),
}
OPENAI = {
    "no credit": openai(429, "insufficient_quota", "credit_balance_exhausted", NO_QUOTA),
    "spend limit": openai(429, "insufficient_quota", "project_spend_limit_exceeded", NO_QUOTA),
    "no credit in a stream": {"fails": {"code": "insufficient_quota", "message": NO_QUOTA}},
    "not in the plan": openai(429, "usage_not_included", None, "Your plan has no Codex."),
    "bad key": openai(401, INVALID, "invalid_api_key", "Incorrect API key provided."),
    "forbidden model": openai(
        403, INVALID, "model_not_found", "Project `proj_a` does not have access to model `gpt-x`"
    ),
    "unknown model": openai(404, INVALID, "model_not_found", "The model `gpt-x` does not exist."),
    "unknown model as a 400": openai(
        400, INVALID, "model_not_found", "The requested model 'gpt-x' does not exist."
    ),
    "model not in the plan": {
        "status": 400,
        "body": {
            "detail": "The 'gpt-x' model is not supported when using Codex with a ChatGPT account."
        },
    },
    "rate limit": openai(
        429, "tokens", "rate_limit_exceeded", "Rate limit reached.", {"retry-after": "30"}
    ),
    "plan limit": openai(
        429, "usage_limit_reached", None, "The usage limit has been reached", resets_in_seconds=7200
    ),
    "overload": openai(503, "service_unavailable_error", "server_is_overloaded", "Overloaded."),
    "slow down in a stream": {"fails": {"code": "slow_down", "message": "Please slow down."}},
    "server error in a stream": {
        "fails": {"code": "server_error", "message": "An error occurred."}
    },
    "long prompt": openai(
        400, INVALID, "context_length_exceeded", "Your input exceeds the context window."
    ),
}
ERRORS = {"ANTHROPIC": ANTHROPIC, "OPENAI": OPENAI}
