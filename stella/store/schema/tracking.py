"""What is needed to see a command's changes and to take a run back."""

TABLES: tuple[str, ...] = ()
