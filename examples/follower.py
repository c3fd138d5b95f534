"""Keeps a copy of a table in an SQLite file, for serving. It may be killed at any moment.

The table must keep its changes: rowbank alter TABLE --keep-changes 1h
"""

import argparse
import sqlite3
import sys
import time

import rowbank

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS rows (key PRIMARY KEY, value BLOB) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS progress (only INTEGER PRIMARY KEY, cursor TEXT);
"""


def catch_up(table: rowbank.Table, copy: sqlite3.Connection) -> None:
    (since,) = copy.execute("SELECT max(cursor) FROM progress").fetchone()
    for batch in table.changes(since):
        rows = zip(batch.keys.tolist(), map(bytes, batch.values), strict=True)
        with copy:  # One transaction.
            copy.executemany("REPLACE INTO rows VALUES (?, ?)", rows)
            copy.executemany("DELETE FROM rows WHERE key = ?", zip(batch.deleted_keys.tolist()))
            copy.execute("REPLACE INTO progress VALUES (0, ?)", [batch.cursor])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("file", help="the copy: each value in it is a row's float32s")
    parser.add_argument("--server", default="127.0.0.1:7420")
    parser.add_argument("--every", type=float, default=1.0, help="seconds between two passes")
    parser.add_argument("--once", action="store_true", help="end after one pass")
    options = parser.parse_args()

    copy = sqlite3.connect(options.file)
    copy.executescript(SCHEMA)
    with rowbank.connect(options.server) as bank:
        table = bank.table(options.table)
        while True:
            try:
                catch_up(table, copy)
            except rowbank.NotFoundError:  # A restore or a reset has replaced the table.
                table = bank.table(options.table)
            except rowbank.StaleCursorError as error:
                print(error, file=sys.stderr)
                with copy:
                    copy.execute("DELETE FROM rows")
                    copy.execute("DELETE FROM progress")
            else:
                if options.once:
                    return
                time.sleep(options.every)


if __name__ == "__main__":
    try:
        main()
    except rowbank.Error as error:
        sys.exit(str(error))
