"""The `responses` transport: OpenAI's Responses API."""
