"""Runs a runner's programs: isolated, with timeouts, and leaving no process behind."""
