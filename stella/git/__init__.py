"""Read a git repository without running git: discovery, config, the index and ignore rules."""
