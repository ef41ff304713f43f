"""The scheduler's hard rules: where a pod could land."""
