"""Timestamps as the API server writes them."""

from datetime import UTC, datetime


def micro_time(epoch: float) -> str:
    """Leases and Events are refused without all six fractional digits."""
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def second_time(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
