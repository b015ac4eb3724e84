"""What a person does by hand with a workflow's change: `relay apply`, `undo` and `checkout`."""
