"""The tables of store format 1, by subject. A later format adds to them in `migrations`."""
