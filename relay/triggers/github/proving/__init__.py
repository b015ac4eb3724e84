"""Grades pull requests as `relay prove` does, and reports a status and one comment."""
