"""A workflow's change: every file and count at once, and the lines a part at a time."""
