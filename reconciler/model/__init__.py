"""Compact immutable records, quantities and selectors."""
