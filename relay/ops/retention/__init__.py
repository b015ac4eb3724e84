"""Retention: removes expired data from the database and from each machine's caches."""
