"""From a working tree to a snapshot, a copy, a filtered change, and back."""
