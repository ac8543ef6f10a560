"""Stella beneath another agent, by the hooks that it runs around its own tools.

    agents.py    how each agent names its files, events and tools, and words its replies
    events.py    one event, in terms that are the same for every agent
    handler.py   what each event does: record, refuse or rewrite
    confined.py  the command that replaces one of the agent's, and runs it confined
    install.py   Stella's entries in an agent's settings
    options.py   the flags that are carried from the install to each hook
    jsonc.py     edits a JSON file, and keeps all else in it as it is

How a turn becomes one run is in ledger/turns.py.
"""
