"""Health, Prometheus metrics and the status page."""
