"""Schedules, sources and notices, which run as system jobs: one file for each kind."""
