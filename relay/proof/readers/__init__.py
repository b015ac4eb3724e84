"""Reads each test's result from a check, whatever command starts the test runner."""
