"""Follows a pull request that Relay opened: its reviews and failed CI become amendments."""
