"""Policy in, outcome out: launch a command, confine it and supervise it."""
