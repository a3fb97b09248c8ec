"""Build-time helpers. They are not installed."""
