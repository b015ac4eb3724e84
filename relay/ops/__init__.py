"""Running Relay itself: the embedded stack, retention, `relay doctor` and the demo."""
