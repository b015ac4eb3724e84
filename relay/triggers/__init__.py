"""What starts work by itself, and tells of it: one file for each kind of system job."""
