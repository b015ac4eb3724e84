"""Asks GitHub what is new, for a source that has no webhook or may miss one."""
