"""The foundry's tools, their history and their launches."""

TABLES: tuple[str, ...] = ()
