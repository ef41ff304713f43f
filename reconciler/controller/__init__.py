"""The running controller: it drives the engine from watches, and carries out its commands."""
