"""Jobs: rows in Postgres, announced and leased through Redis."""
