"""What every library shares: loading, statuses, lifetimes and array intake."""
