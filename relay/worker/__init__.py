"""The process that claims and runs jobs, as a runner or as a control worker."""
