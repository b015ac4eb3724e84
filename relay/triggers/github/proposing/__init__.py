"""Opens the pull request of a branch that Relay pushed, and keeps its description true."""
