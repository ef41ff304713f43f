"""A throw-away real control plane, for the demo, tests and benchmarks."""
