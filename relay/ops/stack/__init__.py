"""The embedded stack: real Postgres and Redis, the workers, and their supervisor."""
