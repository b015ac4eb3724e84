"""The job handlers of a workflow, one for each stage."""
