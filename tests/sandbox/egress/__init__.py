"""The allowlist's rules, each with a control, on a private network. See conftest.py."""
