"""Turns what a person typed into a checked task with a snapshot."""
