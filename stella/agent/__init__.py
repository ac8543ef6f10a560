"""The step loop and its guards."""
