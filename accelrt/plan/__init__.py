"""Plans: record steps once, and run them many times in native code."""

from accelrt.plan._plan import Plan

__all__ = ["Plan"]
