"""Disruptions that have been decided on: their admission, their course, and their outcome."""
