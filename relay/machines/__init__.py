"""State machines: pure functions from a state and a control event to the next state."""
