"""Relay hands work to coding agents on your own machines and accepts nothing on their word."""

__version__ = "0.1.0"
