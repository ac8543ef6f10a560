"""The few values that cross package borders, the errors, and the settings."""
