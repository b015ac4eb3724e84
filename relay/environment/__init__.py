"""What an agent or a check runs in: the sandbox's spec, toolchains and dependencies."""
