"""The Codex executor."""
