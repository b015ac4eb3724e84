"""What every part of Relay needs: errors, limits, files, the home folder, logs and settings."""
