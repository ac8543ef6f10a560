"""Tell whether a folder's listing and rules are what they were."""

try:
    # `hashlib` loads OpenSSL, which takes longer than a look at a small tree that has not changed.
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b


def fingerprint_of(data: bytes) -> str:
    return blake2b(data, digest_size=32).hexdigest()
