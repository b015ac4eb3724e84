"""Carries an agent's model calls out of the sandbox, adding the key and counting tokens."""
