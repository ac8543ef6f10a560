"""Tools that are defined by a manifest: hand-written ones, and the foundry's."""
