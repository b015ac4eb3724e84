"""Webhooks from GitHub, and the rules that they set off."""
