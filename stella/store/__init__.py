"""The workspace's SQLite database and saved file contents. All SQL lives here."""
