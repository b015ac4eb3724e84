"""Snapshots a working tree, copies it for agents, filters their changes and delivers them."""
