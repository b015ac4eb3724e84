"""The `agent-workflow` command: the Git-based task handoff, with no server behind it."""

VERSION = "1.9.0"
"""The `agent-workflow` release that this is compatible with. Scripts and manifests compare it."""
