"""Exact line counts, minimal patches and digests."""
