"""What a person does to a working tree with a workflow's change: `relay apply` and `relay undo`."""
