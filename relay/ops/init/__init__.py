"""`relay init`: finds the settings with which the checks behave as in the working tree."""
