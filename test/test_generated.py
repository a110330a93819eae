"""Generated columns in window queries."""

import psycopg
import pytest

CREATE = "SELECT streamwin.create_window('w', streamwin.tumble('1 hour'), %s)"


def create_stream(db, storage):
    db.execute(f"""
        CREATE TABLE s (ts timestamptz, twice int GENERATED ALWAYS AS (2 * x) {storage}, x int);
        SELECT streamwin.create_stream('s', 'ts');
        INSERT INTO s (ts, x) VALUES ('2025-01-01', 1)""")


def total(db, query):
    db.execute(CREATE, [query])
    db.execute("INSERT INTO s (ts, x) VALUES ('2025-01-01', 20)")
    db.sync()
    return db.value("SELECT sum FROM w_live")


def test_stored_column_is_read(db):
    create_stream(db, "STORED")
    assert total(db, "SELECT sum(twice) FROM s") == 42


def test_virtual_column_is_refused(db):
    if db.info.server_version < 180000:
        pytest.skip("virtual generated columns came with PostgreSQL 18")
    create_stream(db, "VIRTUAL")
    for query in ("SELECT sum(twice) FROM s", "SELECT to_jsonb(s) FROM s"):
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="virtual generated column"):
            db.execute(CREATE, [query])
    assert total(db, "SELECT sum(2 * x) FROM s") == 42
