"""Streams that keep no rows."""

import psycopg
import pytest

QUERY = "SELECT k, count(*) AS n, sum(v) AS total FROM {} GROUP BY k"
COLUMNS = "(ts timestamptz NOT NULL, k text, v int CHECK (v >= 0))"


@pytest.fixture
def rowless(db):
    db.execute(f"CREATE FOREIGN TABLE rowless {COLUMNS} SERVER streamwin")
    db.execute("SELECT streamwin.create_stream('rowless', 'ts')")
    db.execute(
        "SELECT streamwin.create_window('w', streamwin.tumble('1 min'), %s)",
        [QUERY.format("rowless")],
    )
    return db


def test_results_equal_those_of_a_table(rowless):
    db = rowless
    rows = [(f"2025-01-01 00:{i % 60:02}:{i % 7:02}+00", str(i % 3), i) for i in range(3000)]
    db.execute(f"CREATE TABLE kept {COLUMNS}")
    db.copy_rows("kept", rows * 2)
    with db.transaction():
        db.copy_rows("rowless", rows)
        with db.transaction(force_rollback=True):
            db.copy_rows("rowless", rows)
        db.execute("INSERT INTO rowless SELECT DISTINCT * FROM kept")
    db.execute("SELECT streamwin.advance_watermark('rowless', 'infinity')")
    db.sync()
    db.assert_same(
        "SELECT window_start, k, n, total FROM w",
        "SELECT date_trunc('minute', ts), k, count(*), sum(v) FROM kept GROUP BY 1, 2",
    )
    assert db.rows("SELECT * FROM rowless") == []


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("INSERT INTO rowless VALUES (NULL, 'a', 1)", "not-null constraint"),
        ("INSERT INTO rowless VALUES (now(), 'a', -1)", "check constraint"),
        ("UPDATE rowless SET v = 1", "cannot update foreign table"),
        ("SELECT streamwin.refresh('w')", "keeps no rows"),
        ("SELECT streamwin.alter_window('w', on_late => 'repair')", "keeps no rows"),
        ("CREATE FOREIGN TABLE f () SERVER streamwin OPTIONS (a 'b')", "takes no options"),
        (
            "CREATE FOREIGN TABLE f (a int) SERVER streamwin; INSERT INTO f VALUES (1)",
            "not a stream yet",
        ),
        (
            f"""CREATE TABLE parent {COLUMNS} PARTITION BY LIST (k);
            CREATE FOREIGN TABLE f PARTITION OF parent DEFAULT SERVER streamwin;
            INSERT INTO parent VALUES (now(), 'a', 1)""",
            "while it is a partition",
        ),
    ],
)
def test_refusals(rowless, sql, message):
    with pytest.raises(psycopg.Error, match=message):
        rowless.execute(sql)
