"""The store of finished runs: one SQLite file, which a crash leaves whole."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from pylann.boolean.sweeps.jobs import Finished, Job, Scores
from pylann.boolean.sweeps.settings import Architecture, Settings, label
from pylann.errors import PylannError
from pylann.files import FilePath, protect_journal

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"pLsw")
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE runs (
        architecture TEXT, function TEXT, copy INTEGER, repeat INTEGER,
        generalization REAL NOT NULL, best_epoch INTEGER NOT NULL, train_error REAL,
        learned_complexity REAL, mean_weights TEXT NOT NULL,
        backend TEXT NOT NULL, instruction_set TEXT NOT NULL,
        PRIMARY KEY (architecture, function, copy, repeat)
    ) WITHOUT ROWID""",
)
_ROWS_AT_ONCE = 4096


class Stored(NamedTuple):
    """Some runs of one architecture, as arrays by run."""

    fingerprints: np.ndarray
    copies: np.ndarray
    repeats: np.ndarray
    scores: Scores


class Store:
    """The runs that were made with one set of settings."""

    def __init__(self, connection: sqlite3.Connection, path: str) -> None:
        self._connection, self._path = connection, path

    def read(self, architecture: Architecture) -> Iterator[Stored]:
        # A query for each page: one left open would lock other sweeps out until the last row.
        query = (
            "SELECT function, copy, repeat, generalization, best_epoch, train_error, "
            "learned_complexity, mean_weights FROM runs "
            "WHERE architecture = ? AND (function, copy, repeat) > (?, ?, ?) "
            f"ORDER BY function, copy, repeat LIMIT {_ROWS_AT_ONCE}"
        )
        last = "", 0, 0
        while rows := self._connection.execute(query, [label(architecture), *last]).fetchall():
            last = rows[-1][:3]
            functions, copies, repeats, *figures, weights = zip(*rows, strict=True)
            try:
                # SQLite keeps NaN as NULL, which comes back as None and becomes NaN again here.
                layers = np.array(json.loads(f"[{','.join(weights)}]"), float)
                layers = layers.reshape(len(rows), len(architecture) + 1)
                scores = Scores._make([*np.array(figures, float), layers])
                numbers = np.array([copies, repeats], np.uint32)
                stored = Stored(np.array(functions, "S32"), numbers[0], numbers[1], scores)
            except (ValueError, TypeError, OverflowError) as error:
                raise PylannError(f"the store {self._path} holds a damaged run") from error
            yield stored

    def add(self, jobs: Iterable[tuple[Job, Finished]]) -> None:
        """Write the jobs' runs, all or none. A run that another sweep has written stays."""
        with self._connection:
            for job, (scores, *origin) in jobs:
                architecture = label(job.architecture)
                *figures, weights = (column.tolist() for column in scores)
                # One call for all the runs is far quicker than one for each.
                layers = json.dumps(weights)[2:-2].split("], [")
                self._connection.executemany(
                    "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (
                        (architecture, *run, *measures, f"[{means}]", *origin)
                        for run, means, *measures in zip(job.runs(), layers, *figures, strict=True)
                    ),
                )


@contextmanager
def open_store(path: FilePath, settings: Settings) -> Iterator[Store]:
    """The store at `path`, made if there is none. Any other file is refused, and left as it is."""
    if not isinstance(path, str | os.PathLike):
        raise PylannError(f"store must be the path of a file, not {path!r}")
    name = os.fspath(path)
    protect_journal(name)
    try:
        # An absolute path, as SQLite takes "" and ":memory:" for databases that are not kept.
        with closing(sqlite3.connect(os.path.abspath(name))) as connection:
            _create_or_check(connection, name, settings)
            yield Store(connection, name)
    except sqlite3.Error as error:
        raise PylannError(f"the store {name} cannot be used: {error}") from error


def _create_or_check(connection: sqlite3.Connection, name: str, settings: Settings) -> None:
    wanted = {setting: json.dumps(value) for setting, value in asdict(settings).items()}

    def ask(query: str) -> int:
        return connection.execute(query).fetchone()[0]

    # The first query also undoes a creation that a crash cut short, which leaves an empty file.
    if not ask("SELECT count(*) FROM sqlite_master") and not os.path.getsize(name):
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if not ask("SELECT count(*) FROM sqlite_master"):  # Another sweep may have been first.
                for statement in _SCHEMA:
                    connection.execute(statement)
                connection.executemany("INSERT INTO settings VALUES (?, ?)", wanted.items())
    if ask("PRAGMA application_id") != _APPLICATION_ID:
        raise PylannError(f"{name} is not a sweep store: choose another path")
    if (version := ask("PRAGMA user_version")) > FORMAT_VERSION:
        raise PylannError(
            f"the store {name} has format version {version}, but this pylann reads up to "
            f"{FORMAT_VERSION}: upgrade pylann"
        )
    found = dict(connection.execute("SELECT name, value FROM settings"))
    for setting, value in wanted.items():
        if found.get(setting) != value:
            raise PylannError(
                f"the store {name} was made with {setting} {found.get(setting)}, not {value}: "
                "use that setting, or another store"
            )
