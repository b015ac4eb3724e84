"""What tasks, configuration, decisions and results look like, and the rules on them. Pure."""
