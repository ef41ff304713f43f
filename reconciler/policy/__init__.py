"""Turns a policy's text into validated strategy instances."""
