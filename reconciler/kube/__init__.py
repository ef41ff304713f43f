"""The only code that knows the API client."""
