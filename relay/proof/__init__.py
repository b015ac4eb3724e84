"""Reads each test's result, runs the checks on up to four trees, and grades a change."""
