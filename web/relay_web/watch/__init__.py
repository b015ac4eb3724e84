"""Watch: the read-only API, the metrics, and the dashboard with its actions."""
