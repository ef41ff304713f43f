"""`reconciler drain`: empties nodes with no downtime, with its user's credentials and no controller."""
