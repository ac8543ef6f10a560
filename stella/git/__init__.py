"""Read a git repository without running git: discovery, config, HEAD, the index, ignore rules."""
