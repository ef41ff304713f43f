"""Dynamic resource allocation as the scheduler does it. `placement/filters/devices.py` is its hard rule."""
