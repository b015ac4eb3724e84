"""Executors do a task's work in a copy of the workspace.

Each built-in one is a folder whose `__init__.py` holds its descriptor, and a line in `registry.py`.
"""
