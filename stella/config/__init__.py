"""Settings: the table of options, where their files are, loading them, and trust."""
