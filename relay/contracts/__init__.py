"""The types of tasks, configuration, decisions and results, and their validation rules."""
