"""Parse and classify a command line. Nothing here runs one."""
