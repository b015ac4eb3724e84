"""Transports send a prompt and files to a model, and return its answer.

Each is a folder whose `__init__.py` holds its descriptor, a line in `registry.py`, and a member of
the `Transport` enum. A built-in agent needs only the member.
"""
