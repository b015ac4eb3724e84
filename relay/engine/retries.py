"""How often, and after what delays in seconds, a failed job is run again."""

MAX_LOSSES = 3
RETRY_DELAYS = (1, 4, 15, 60, 240, 600, 1800, 3600)
LONGEST_DELAY = 7 * 24 * 3600
