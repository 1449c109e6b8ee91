"""The input's ids, and which of them have a result. It is on disk, so that memory stays level."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from lorascope.tasks.batch.items import StoppedError

SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE items (id TEXT PRIMARY KEY, line INT, digest TEXT, is_done INT NOT NULL DEFAULT 0);
"""


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self.total = 0

    def add(self, custom_id: str, line: int | None = None, digest: str | None = None) -> bool:
        """False if the id is taken."""
        insert = "INSERT OR IGNORE INTO items (id, line, digest) VALUES (?, ?, ?)"
        added = self._run(insert, (custom_id, line, digest)).rowcount
        self.total += added
        return added > 0

    def find(self, custom_id: str) -> tuple[int, str] | None:
        """Its line and digest."""
        rows = self._run("SELECT line, digest FROM items WHERE id = ?", (custom_id,))
        return next(rows, None)

    def mark_done(self, custom_id: str) -> bool:
        """False if it was done already."""
        update = "UPDATE items SET is_done = 1 WHERE id = ? AND NOT is_done"
        return self._run(update, (custom_id,)).rowcount > 0

    def pending_lines(self) -> Iterator[tuple[str, int, str]]:
        return self._run("SELECT id, line, digest FROM items WHERE NOT is_done ORDER BY rowid")

    def pending_ids(self) -> Iterator[str]:
        return (each for (each,) in self._run("SELECT id FROM items WHERE NOT is_done ORDER BY id"))


@contextmanager
def temporary_ledger() -> Iterator[Ledger]:
    try:
        # With no name, SQLite keeps 2 MB in memory, and the rest in a file that no kill can leave.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.executescript(SCHEMA)
            yield Ledger(database)
    except sqlite3.OperationalError as error:
        raise StoppedError(
            f"The list of ids cannot be kept in a temporary file ({error}): set TMPDIR to a "
            "folder with free space."
        ) from error
