"""Caps on the memory, processes and disk space of one run, in any sandbox."""
