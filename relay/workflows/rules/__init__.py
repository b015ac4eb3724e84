"""The pure rules that the workflow's state machine consults."""
