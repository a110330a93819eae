"""Prepared and serializable writers, and windows created inside transactions."""

import pytest

CREATE = """SELECT streamwin.create_window('w', streamwin.tumble('1 min'),
                   'SELECT count(*) AS n FROM t', emit_when_stalled => NULL)"""


@pytest.fixture(autouse=True)
def stream(db):
    db.execute("""CREATE TABLE t (ts timestamptz);
                  SELECT streamwin.create_stream('t', 'ts', wait_for_writers => '1 h')""")


def add(minute, rows=1):
    return f"INSERT INTO t SELECT '2024-01-01 0:{minute}' FROM generate_series(1, {rows})"


def closed(db):
    db.sync()
    assert db.rows("TABLE w_late") == []
    return db.rows("SELECT extract(minute FROM window_start), n FROM w ORDER BY 1")


@pytest.mark.parametrize("rows", [1, 5000])
def test_prepared_transaction_holds_the_watermark(db, rows):
    db.execute(CREATE)
    db.execute(f"BEGIN; {add(1, rows)}; PREPARE TRANSACTION 'kept'")
    db.execute(f"BEGIN; {add(3)}; PREPARE TRANSACTION 'undone'")
    for minute in (0, 3, 9):
        db.execute(add(minute))
    assert closed(db) == [(0, 1)]
    db.execute("COMMIT PREPARED 'kept'")
    assert closed(db) == [(0, 1), (1, rows)]
    db.execute("ROLLBACK PREPARED 'undone'")
    assert closed(db) == [(0, 1), (1, rows), (3, 1)]


def test_prepared_transaction_waits_for_later_writers(db):
    db.execute(CREATE)
    db.execute(f"BEGIN; {add(9)}; PREPARE TRANSACTION 'ahead'")
    with db.another() as other, other.transaction():
        other.execute(add(1))
        db.execute("COMMIT PREPARED 'ahead'")
        assert closed(db) == []
    assert closed(db) == [(1, 1)]


def test_prepared_transactions_around_create_window_and_a_crash(cluster):
    with cluster.connect() as db:
        db.execute("CREATE TABLE t (ts timestamptz); SELECT streamwin.create_stream('t', 'ts')")
        db.execute(f"BEGIN; {add(0)}; PREPARE TRANSACTION 'rows'")
        db.execute(f"BEGIN; {add(0)}; {CREATE}; {add(0)}; PREPARE TRANSACTION 'window'")
    cluster.restart("immediate")
    with cluster.connect() as db:
        db.execute("COMMIT PREPARED 'rows'")
        db.sync()
        db.execute("COMMIT PREPARED 'window'")
        db.sync()  # the crash has ended its hold on the watermark
        db.execute(add(9))
        assert closed(db) == [(0, 3)]


def test_serializable_writers_do_not_conflict(db):
    db.execute(CREATE)
    with db.another() as a, db.another() as b:
        for command in ("BEGIN ISOLATION LEVEL SERIALIZABLE", add(0, 5000), add(0), "COMMIT"):
            a.execute(command)
            b.execute(command)
            db.sync()
    db.execute(add(9))
    assert closed(db) == [(0, 10002)]


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_create_window_among_rows(db, level):
    with db.another() as before, db.another() as after:
        db.execute(f"BEGIN ISOLATION LEVEL {level}; {add(0, 1)}")
        before.execute(add(0, 10))
        after.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {add(0, 100)}")
        db.execute(f"SAVEPOINT s; {add(0, 7)}; {CREATE}; {add(0, 7)}; ROLLBACK TO s")
        db.execute(f"{CREATE}; {add(0, 2000)}")
        before.execute(add(0, 10000))
        db.execute("COMMIT")
        after.execute(f"{add(0, 20000)}; COMMIT")
    db.execute(add(9))
    assert closed(db) == [(0, 32111)]


def test_create_window_rolled_back(db):
    db.execute(add(0, 5000))
    db.execute(f"BEGIN; {CREATE}; {add(0)}; ROLLBACK")
    db.sync()
    assert db.rows("TABLE streamwin.windows") == []
    db.execute(f"{CREATE}; {add(9)}")
    assert closed(db) == [(0, 5000)]
