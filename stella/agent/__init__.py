"""The agent: the step loop, its conversation, the pipeline around the loop, and skills.

Nothing is imported here, since a session with no model needs only `options` and `skills`.
"""
