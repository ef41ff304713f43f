"""The router, the queue, timers and the single decision loop."""
