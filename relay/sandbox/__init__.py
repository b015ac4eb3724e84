"""Runs what a runner executes: confined, watched, and gone without a trace when it ends."""
