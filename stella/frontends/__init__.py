"""The ways to drive a `Session` other than the command line's own commands."""
