"""What Relay does on GitHub: the events that it hears of, and the jobs that they start."""
