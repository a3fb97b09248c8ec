"""What is in flight on each stream, and how new work is ordered after it."""
