"""Postgres, which holds all truth."""
