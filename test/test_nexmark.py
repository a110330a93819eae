"""The windowed queries of the Nexmark auction benchmark, against plain SQL."""

import pytest

from harness import wait_until

EVENTS = 20_000
BID_BUCKET = "date_bin('10 s', ts, 'epoch')"


@pytest.fixture
def auctions(db):
    """Of 50 events, 1 is a person, 3 are auctions and 46 are bids, up to 3 s out of order."""
    db.execute(f"""
        SELECT setseed(0.5);
        CREATE TABLE events AS
          SELECT n, timestamptz '2025-01-01'
                      + (n * 10 + floor(random() * 3000)) * interval '1 ms' AS ts,
                 greatest(n / 50 - floor(random() ^ 3 * 60), 0)::int AS person,
                 greatest(n / 50 * 3 - floor(random() ^ 2 * 40), 0)::int AS auction,
                 floor(random() * 2000)::int AS price
          FROM generate_series(0, {EVENTS - 1}) n;
        CREATE TABLE person (ts timestamptz, id int, name text);
        CREATE TABLE auction (ts timestamptz, id int, seller int);
        CREATE TABLE bid (ts timestamptz, auction int, bidder int, price int);
        SELECT streamwin.create_stream(name::regclass, 'ts', out_of_orderness => '4 s')
        FROM unnest(ARRAY['person', 'auction', 'bid']) name""")
    return db


def insert_events(db):
    for first in range(0, EVENTS, 500):
        events = f"FROM events WHERE n >= {first} AND n < {first + 500} AND n % 50"
        db.execute(f"""
            INSERT INTO person SELECT ts, n / 50, 'person ' || n / 50 {events} = 0;
            INSERT INTO auction SELECT ts, n / 50 * 3 + n % 50, person {events} BETWEEN 1 AND 3;
            INSERT INTO bid SELECT ts, auction, person, price {events} > 3""")


def run(db, spec, query, strategy, expected):
    """`expected` gives the windows' bounds and then the query's columns."""
    db.execute(f"SELECT streamwin.create_window('q', streamwin.{spec}, $${query}$$)")
    assert db.value("SELECT streamwin.explain('q')").startswith(f"Strategy: {strategy}")
    insert_events(db)
    for stream in ("person", "auction", "bid"):
        db.execute(f"SELECT streamwin.advance_watermark('{stream}', '2025-01-02')")
    db.sync()
    assert db.assert_same("TABLE q", f"SELECT *, true FROM ({expected}) e") > 20
    assert db.value("SELECT count(*) FROM q_late") == 0


def test_q5_hot_items(auctions):
    run(
        auctions,
        "hop('10 s', '2 s')",
        """SELECT auction, count(*) AS bids FROM bid GROUP BY auction
           ORDER BY bids DESC FETCH FIRST ROW WITH TIES""",
        "kernel",
        """SELECT start, start + '10 s', auction, bids
           FROM (SELECT start, auction, count(*) AS bids, max(count(*)) OVER (PARTITION BY start)
                 FROM bid,
                      generate_series(date_bin('2 s', ts, 'epoch') - '8 s'::interval,
                                      ts, '2 s') start
                 GROUP BY start, auction) counts
           WHERE bids = max""",
    )


def test_q7_highest_bid(auctions):
    run(
        auctions,
        "tumble('10 s')",
        "SELECT * FROM bid WHERE price = (SELECT max(price) FROM bid)",
        "buffered",
        f"""SELECT start, start + '10 s', bid.*
            FROM bid JOIN (SELECT {BID_BUCKET} AS start, max(price) FROM bid GROUP BY 1) highest
              ON start = {BID_BUCKET} AND price = max""",
    )


def test_q8_new_users(auctions):
    run(
        auctions,
        "tumble('10 s')",
        """SELECT p.id, p.name FROM person p JOIN auction a ON a.seller = p.id
           GROUP BY p.id, p.name""",
        "kernel and buffer",
        f"""SELECT start, start + '10 s', id, name FROM person, {BID_BUCKET} start
            WHERE (id, start) IN (SELECT seller, {BID_BUCKET} FROM auction)""",
    )


def test_q11_user_sessions(auctions):
    run(
        auctions,
        "session('10 s')",
        "SELECT bidder, count(*) AS bids FROM bid GROUP BY bidder",
        "kernel",
        """SELECT min(ts), max(ts) + '10 s', bidder, count(*)
           FROM (SELECT *, count(*) FILTER (WHERE opens) OVER by_time AS number
                 FROM (SELECT *, ts - lag(ts) OVER by_time > '10 s' AS opens FROM bid
                       WINDOW by_time AS (PARTITION BY bidder ORDER BY ts)) marked
                 WINDOW by_time AS (PARTITION BY bidder ORDER BY ts)) numbered
           GROUP BY bidder, number""",
    )


def test_q12_processing_time_counts(auctions):
    """The clock decides which window a bid is in, so only totals can be compared."""
    db = auctions
    db.execute("""
        SELECT streamwin.drop_stream('bid');
        SELECT streamwin.create_stream('bid', NULL);
        SELECT streamwin.create_window('q', streamwin.tumble('200 ms'),
            'SELECT bidder, count(*) AS bids FROM bid GROUP BY bidder')""")
    started = db.value("SELECT now()")
    insert_events(db)
    done = "SELECT (SELECT sum(bids) FROM q WHERE is_closed) >= (SELECT count(*) FROM bid)"
    wait_until(lambda: db.value(done), "the last window")

    db.assert_same(
        "SELECT bidder, sum(bids) FROM q GROUP BY 1", "SELECT bidder, count(*) FROM bid GROUP BY 1"
    )
    in_time = "SELECT bool_and(window_end > %s AND window_end <= now()) FROM q"
    assert db.value(in_time, [started])
