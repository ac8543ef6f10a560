"""The step loop, the staged pipeline around it, and skills.

Nothing is imported here: a session with no model needs `skills` alone.
"""
