"""Timestamps as the API server writes them."""

from datetime import UTC, datetime


def micro_time(epoch: float) -> str:
    """Format a time with all six fractional digits, which Leases and Events require."""
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def second_time(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
