"""Damaged commit records, segments and checkpoints raise errors, and never crash the server.

Each case changes stored bytes in a transaction, has a live view recover from them, and rolls back.
STREAMWIN_MUTATIONS and STREAMWIN_SEED vary the run.
"""

import collections
import os
import random

import psycopg
import pytest

from harness import Cluster, wait_until

MUTATIONS = int(os.environ.get("STREAMWIN_MUTATIONS", "300"))
SEED = int(os.environ.get("STREAMWIN_SEED", "1"))

QUERY = """SELECT tag, count(*), sum(n), min(x), count(id) AS ids, sum(price) AS paid
           FROM events GROUP BY tag"""
WINDOWS = {"hopping": "hop('2 s', '1 s')", "sessions": "session('1 s')", "fired": "global()"}
INSERT = """
    INSERT INTO events
    SELECT '2024-01-01'::timestamptz + i * interval '100 ms', (i %% 2)::text,
           nullif(repeat('t', i %% 3 * 70), ''), nullif(i * i, 4), i / 3.0, md5(i::text)::uuid,
           i * 0.25
    FROM generate_series(1, %s) i"""

CHECKPOINTS = "blob IN (SELECT checkpoint FROM streamwin.window_progress)"

# name: (table, column, which rows)
TARGETS = {
    "commit records": ("log_commit", "record", "true"),
    "backfill records": ("window_def", "backfill_record", "true"),
    "segments": ("blob_chunk", "data", f"({CHECKPOINTS}) IS NOT TRUE"),
    "checkpoints": ("blob_chunk", "data", CHECKPOINTS),
}

EDGES = [
    0,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    0x7F,
    0x80,
    0xFF,
    1024,
    0xFFFF,
    2**31 - 1,
    2**31,
    2**63 - 1,
    -8,
    -1,
]


@pytest.fixture(scope="module")
def db():
    """Paused windows with a checkpoint and, after it, a log with every kind of segment."""
    with Cluster() as cluster, cluster.connect() as db:

        def create_window(name, spec):
            db.execute(f"SELECT streamwin.create_window('{name}', streamwin.{spec}, $${QUERY}$$)")

        db.execute("""
            CREATE EXTENSION streamwin;
            CREATE TABLE events (ts timestamptz, source text, tag text, n int, x float8, id uuid,
                                 price numeric);
            SELECT streamwin.create_stream('events', 'ts', source_column => 'source',
                                           idle_timeout => '1 hour')""")
        for name, spec in WINDOWS.items():
            create_window(name, spec)
        db.execute(INSERT, [6])
        db.sync()
        wait_until(lambda: db.value("SELECT count(*) FROM streamwin.log_commit") == 0, "trimming")
        db.execute("SELECT streamwin.pause_window(window_name) FROM streamwin.windows")

        with db.transaction():
            db.execute(INSERT, [2])
            create_window("created", "count_window(3)")
            db.execute("SELECT streamwin.pause_window('created')")
        db.execute(INSERT, [40])
        db.execute("SELECT streamwin.alter_stream('events', out_of_orderness => '1 s')")
        db.execute(INSERT, [5])
        db.execute("SELECT streamwin.advance_watermark('events', '2024-01-01 0:00:02', '1')")
        db.execute("SELECT streamwin.mark_idle('events', '0'), streamwin.fire('fired')")

        # No worker has state that fits this, so readers replay the whole log.
        db.execute("""UPDATE streamwin.window_progress SET outputs = -1, commit_offset = -1,
                      commit_number = (SELECT max(number) + 1 FROM streamwin.log_commit)""")
        db.execute("SET log_min_messages = panic; SET statement_timeout = '1 min'")
        yield db


def mutate(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 4])):
        # Headers come first, and are aligned.
        at = chance.randrange(min(len(data), chance.choice([160, 8192])) or 1)
        width = chance.choice([1, 4, 8])
        match chance.randrange(10):
            case 0:
                del data[at:]
            case 1 | 2 | 3 if data:
                data[at] ^= 1 << chance.randrange(8)
            case _:
                at -= at % width
                value = chance.choice(EDGES) % 256**width
                data[at : at + width] = value.to_bytes(width, "little")
    return bytes(data)


def recover(db):
    for name in [*WINDOWS, "created"]:
        db.execute(f"SELECT count(*) FROM {name}_live")
    db.execute("SELECT backlog_rows FROM streamwin.windows")


@pytest.mark.parametrize("target", TARGETS)
def test_damage_raises_errors(db, target):
    table, column, where = TARGETS[target]
    rows = db.rows(f"SELECT ctid::text, {column} FROM streamwin.{table} WHERE {where}")
    chance = random.Random(f"{SEED} {target}")
    outcomes = collections.Counter()
    recover(db)

    for _ in range(MUTATIONS):
        ctid, data = chance.choice(rows)
        damaged = mutate(data, chance)
        if damaged == data:
            continue
        try:
            with db.transaction(force_rollback=True):
                changed = db.execute(
                    f"UPDATE streamwin.{table} SET {column} = %s WHERE ctid = %s::tid",
                    [damaged, ctid],
                )
                assert changed.rowcount == 1
                recover(db)
            outcomes["accepted"] += 1
        except psycopg.Error as error:
            assert not db.broken, f"crashed on {damaged.hex()}, from {data.hex()}"
            outcomes[error.sqlstate] += 1

    assert outcomes[psycopg.errors.DataCorrupted.sqlstate] > 0
    assert outcomes[psycopg.errors.QueryCanceled.sqlstate] == 0
    if target == "checkpoints":
        # Their checksums keep damage from the decoder.
        assert set(outcomes) == {psycopg.errors.DataCorrupted.sqlstate}
