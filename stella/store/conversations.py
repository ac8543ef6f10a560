"""The workspace's conversations, each as the JSON that the agent makes of it.

A conversation is known by the run that last saved it, and each save takes the place of the one that
it went on from. So if two sessions go on from one conversation, both continuations are kept.
"""

from typing import NamedTuple

from stella.store.database import Database

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    # Only the last conversation can be resumed, so only that one is kept.
    """CREATE TABLE conversation (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        run_id INTEGER NOT NULL REFERENCES runs,
        content TEXT NOT NULL
    )""",
)
FORMAT_2 = (
    # The content is last, so that a listing does not read through it.
    """CREATE TABLE conversations (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        is_chat INTEGER NOT NULL,
        title TEXT NOT NULL,
        content TEXT NOT NULL
    )""",
    # Format 1 did not say whose it was. As a chat's, the next `stella run` does not displace it.
    """INSERT INTO conversations
        SELECT run_id, 1, substr(task, 1, 200), content
        FROM conversation JOIN runs ON runs.id = run_id""",
    "DROP TABLE conversation",
)
# Of the chat's, and as many of the others, so that no number of one-off runs pushes out a chat.
MAX_KEPT = 100
_TITLE_CHARACTERS = 200


class SavedConversation(NamedTuple):
    """A conversation as it is stored. `run_id` is the run that last saved it."""

    run_id: int
    is_chat: bool
    title: str
    content: str


class ListedConversation(NamedTuple):
    """A conversation in brief. `last_used` is when its latest run started."""

    run_id: int
    is_chat: bool
    title: str
    last_used: float


def save_conversation(store: Database, saved: SavedConversation, replaces: int | None) -> None:
    """Save it in place of what the run `replaces` saved, and drop the oldest of its kind."""
    row = saved._replace(title=saved.title[:_TITLE_CHARACTERS])._asdict()
    with store.transaction():
        store.query("DELETE FROM conversations WHERE run_id = ?", [replaces])
        store.insert("conversations", row, "REPLACE")
        store.query(
            """DELETE FROM conversations WHERE run_id IN (SELECT run_id FROM conversations
                WHERE is_chat = ? ORDER BY run_id DESC LIMIT -1 OFFSET ?)""",
            [saved.is_chat, MAX_KEPT],
        )


def load_conversation(store: Database, run_id: int | None = None) -> SavedConversation | None:
    """The one that this run saved, or with no run the latest."""
    for found, is_chat, title, content in store.query(
        """SELECT run_id, is_chat, title, content FROM conversations
        WHERE run_id = coalesce(?, (SELECT max(run_id) FROM conversations))""",
        [run_id],
    ):
        return SavedConversation(found, bool(is_chat), title, content)
    return None


def list_conversations(store: Database) -> list[ListedConversation]:
    """The latest first."""
    rows = store.query(
        """SELECT run_id, is_chat, title, started_at
        FROM conversations JOIN runs ON runs.id = run_id ORDER BY run_id DESC"""
    )
    return [ListedConversation(run, bool(is_chat), title, at) for run, is_chat, title, at in rows]
