"""`Lock`, which `stella.store` exports."""

from stella.store.store import Lock as Lock
