"""Retention: what has had its time is removed, from the database and from each machine's caches."""
