"""Turns API objects into records, and feeds them into the store."""
