"""Finds the changed lines that no test ran. Each tool is a file, and a line in `measuring`."""
