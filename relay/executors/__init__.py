"""Executors do a task's work in a copy. A new one is one file, and one line in `registry.py`."""
