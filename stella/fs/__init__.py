"""File system primitives. Each exists once, here, and knows nothing of workspaces or runs."""
