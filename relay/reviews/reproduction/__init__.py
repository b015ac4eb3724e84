"""`--reproduce`: the reviewer writes a test for each serious finding, and Relay runs it."""
