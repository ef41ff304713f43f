"""What `plan` and `explain` look at: a snapshot, or one reading of the live cluster."""
