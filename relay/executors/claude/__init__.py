"""The Claude Code executor."""
