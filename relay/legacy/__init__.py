"""The `agent-workflow` command: the Git-based task handoff, with no server behind it."""

VERSION = "1.9.0"
"""The release whose interface this is. Scripts and manifests compare it."""
