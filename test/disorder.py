"""An oracle for lateness(), in plain SQL."""

import datetime

# How much too high a percentile may be.
ERROR = {"stream": 1 / 32, "source": 1 / 8}

# Of the rows of a scope that come out of order, those after this many are sampled.
COUNTED = {"stream": 2**16, "source": 2**13}
SAMPLED_RANK_ERROR = 0.01


def exact_disorder(table, source):
    """A query for each row's disorder. The table has the columns tx and event_time."""
    return f"""
        SELECT source, greatest(peak - event_time, '0') AS disorder
        FROM (SELECT {source or "NULL"}::text AS source, event_time,
                     max(event_time) OVER (PARTITION BY {source or "NULL::int"} ORDER BY tx
                         RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS peak
              FROM {table}) r
        WHERE peak IS NOT NULL"""


def check_lateness(db, stream, table, source=None):
    """Compares lateness(stream) with the rows of `table`; returns the greatest relative error."""
    disorders = {("stream", None): []}
    for name, disorder in db.rows(f"{exact_disorder(table, source)} ORDER BY 2"):
        disorders["stream", None].append(disorder)
        if source:
            disorders.setdefault(("source", name), []).append(disorder)

    reported = db.rows(f"""SELECT scope, source, rows, out_of_order, p50, p95, p99, max
                           FROM streamwin.lateness('{stream}') WHERE rows > 0""")
    assert {row[:2] for row in reported} == set(disorders)
    worst = 0
    for scope, name, rows, out_of_order, *percentiles, maximum in reported:
        exact = disorders[scope, name]
        behind = len(exact) - exact.count(datetime.timedelta())
        assert (rows, out_of_order, maximum) == (len(exact), behind, exact[-1])
        slack = int(SAMPLED_RANK_ERROR * rows) if behind > COUNTED[scope] else 0
        for percent, value in zip((50, 95, 99), percentiles, strict=True):
            rank = -(-percent * rows // 100) - 1
            least, greatest = exact[rank - slack], exact[min(rank + slack, rows - 1)]
            assert least <= value <= greatest * (1 + ERROR[scope]), (scope, name, percent)
            if exact[rank] and scope == "stream":
                worst = max(worst, abs(value / exact[rank] - 1))
    return worst
