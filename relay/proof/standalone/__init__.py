"""Grades a change that no workflow made: for `relay prove`, and for pull requests."""
