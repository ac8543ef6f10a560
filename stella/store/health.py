"""`check_store`, which `stella.store` exports."""

from stella.store.store import check_store as check_store
