"""`relay prove`: grades a change in a Git repository, with no agent, key or stack."""
