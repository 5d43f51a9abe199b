"""Specs, their keys and the lock file."""
