"""What lets a toolchain write its caches and /tmp, though the real ones must not change.

caches.py  where toolchains keep their caches, and the variables that move them
layers.py  the throwaway layers over those folders, where there is a mount namespace
"""
