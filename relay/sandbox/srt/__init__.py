"""The sandbox on Anthropic's sandbox-runtime: Seatbelt on macOS, and bubblewrap on Linux."""
