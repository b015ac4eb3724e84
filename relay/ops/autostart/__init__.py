"""Has the user's service manager start the stack after a reboot, with the keys that it had."""
