"""Turns an issue into a task when someone with write access asks."""
