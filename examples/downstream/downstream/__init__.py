"""A package of someone else's that calls accelrt with no Python in its loops."""
