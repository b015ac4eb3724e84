"""Reviews pull requests, posts each finding once, and carries out `dismiss` and `waive`."""
