"""Files of sound and other series."""
