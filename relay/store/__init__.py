"""Access to Postgres, the source of truth for all state."""
