"""The store, its indexes, and which fields an event changed."""
