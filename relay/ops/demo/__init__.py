"""`relay demo`: the real engine and a real agent program, on a scripted model."""
