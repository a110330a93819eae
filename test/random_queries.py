"""Random rows and window queries for test_differential.py.

Every query has one right answer, to the character: sorts are total, floats are sums of eighths, and
where equal values can be written differently (1.0 and 1.00), the query picks one spelling.
"""

import dataclasses

KERNEL, PARTIAL, BUFFERED = STRATEGIES = ("kernel", "partial aggregate", "buffered")
MIXED = "kernel and buffer"

# For each column, its type and the values that it takes besides NULL.
COLUMNS = {
    "k": ("int", [0, 1, 2, -1]),
    "z": ("int", [0, 1, 2, 3, 4, 5, 6, -7]),
    "i2": ("smallint", [0, 1, -1, 7, 32767, -32768]),
    "i4": ("int", [0, 3, -5, 100, 2**31 - 1, -(2**31)]),
    "i8": ("bigint", [0, 2, -9, 2**32, 2**63 - 1, -(2**63)]),
    "n": ("numeric", ["0", "1", "1.0", "1.00", "-2.5", "0.000000001", "1e30", "99999999.9999"]),
    "odd": ("numeric", ["1", "2.50", "-3", "4", "5", "NaN", "Infinity", "-Infinity"]),
    "f4": ("real", ["0", "-0", "1.5", "-2.25", "8", "100", "7", "NaN", "Infinity"]),
    "f8": ("float8", ["0", "-0", "0.125", "-3.5", "64", "9", "1", "NaN", "Infinity", "-Infinity"]),
    "t": ("text", ["", "a", "A", "b", "é", "a b", "x" * 200, "long " * 900]),
    "ci": ("text COLLATE blind", ["a", "A", "b", "B", "abc", "ABC", "aBc"]),
    "ch": ("char(3)", ["a", "a ", "bc", ""]),
    "bo": ("boolean", ["t", "f"]),
    "e": ("mood", ["sad", "fine", "glad"]),
    "u": ("uuid", [f"{digit}" * 32 for digit in "05af"]),
    "d": ("date", ["2020-02-29", "1900-01-01", "2000-01-01", "infinity", "-infinity"]),
    "iv": ("interval", ["1 day", "24 hours", "-1 mon", "1.5 s", "0"]),
    "ar": ("int[]", ["{}", "{1}", "{1,2}", "{NULL}", "{2,1,2}", "[0:0]={1}"]),
    "es": ("mood[]", ["{}", "{sad}", "{glad,sad}"]),
    "j": ("jsonb", ["1", '"a"', "null", "[1, 2]", "[]", '{"p": 1}', '{"p": 2, "q": [3]}']),
    "p": ("pair", ["(1,a)", "(1,)", "(,)", "(2,b)"]),
    "po": ("positive", [1, 2, 50]),
    "ip": ("inet", ["10.0.0.1", "10.0.0.0/8", "::1"]),
}

# The oracle hides each of these behind a WITH query of the same name.
VIEWS = {
    "small_a": "SELECT * FROM a WHERE z < 4",
    "totals_a": "SELECT k, count(*) AS c, sum(i4) AS s FROM a GROUP BY k",
}

TYPES = """
    DO $$ BEGIN
        CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    EXCEPTION WHEN feature_not_supported THEN -- a server built without ICU
        CREATE COLLATION blind FROM "C";
    END $$;
    CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
    CREATE TYPE pair AS (x int, y text);
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TABLE dim (k int, label text);
    INSERT INTO dim VALUES (0, 'zero'), (1, 'one'), (1, 'uno'), (5, 'five'), (NULL, 'none');

    CREATE FUNCTION add_square(numeric, int) RETURNS numeric IMMUTABLE STRICT
        RETURN $1 + $2::numeric * $2;
    CREATE AGGREGATE squares(int) (
        SFUNC = add_square, STYPE = numeric, COMBINEFUNC = numeric_add, INITCOND = '0');
    CREATE AGGREGATE serial_squares(int) (SFUNC = add_square, STYPE = numeric, INITCOND = '0');
    CREATE FUNCTION larger(anyelement, anyelement) RETURNS anyelement IMMUTABLE STRICT
        LANGUAGE plpgsql AS 'BEGIN RETURN greatest($1, $2); END';
    CREATE AGGREGATE largest(anyelement) (SFUNC = larger, STYPE = anyelement, COMBINEFUNC = larger);
    CREATE FUNCTION push(text[], text) RETURNS text[] IMMUTABLE
        LANGUAGE plpgsql AS 'BEGIN $1 := $1 || $2; RETURN $1; END';
    CREATE FUNCTION sorted(text[]) RETURNS text[] IMMUTABLE
        RETURN ARRAY(SELECT md5(x) FROM unnest($1) x ORDER BY 1);
    CREATE AGGREGATE bag(text) (
        SFUNC = push, STYPE = text[], COMBINEFUNC = array_cat, FINALFUNC = sorted, INITCOND = '{}');
    CREATE AGGREGATE mean(numeric) (
        SFUNC = numeric_avg_accum, STYPE = internal, FINALFUNC = numeric_avg,
        COMBINEFUNC = numeric_avg_combine,
        SERIALFUNC = numeric_avg_serialize, DESERIALFUNC = numeric_avg_deserialize);
"""

# How to spell a value whose equals can be written in other ways.
SPELLING = {
    "n": "trim_scale({})",
    "f4": "({} + 0::real)",
    "f8": "({} + 0)",
    "ci": 'lower({} COLLATE "C")',
    "iv": "justify_interval({})",
}

# Hides the last bits of a float; the offset keeps exact fractions away from a tie.
ROUNDED = "round(({} + 0.0000314159)::numeric, 3)"

KEYS = [
    *COLUMNS,
    *("k", "k", "i4 % 3", "left(t, 1)", "j ->> 'p'", "(p).x", "z > 2", "hashtext(t)", "k::bigint"),
    *("coalesce(k, z)", "CASE WHEN bo THEN e END", "date_trunc('minute', ts)", "ar[1]", "k + z"),
]

CONDITIONS = [
    *("z < 4", "3 >= z", "k <> 1", "bo", "NOT bo", "i4 IS NOT NULL", "t LIKE 'a%'", "ci <> 'A'"),
    *("e > 'sad'", "f8 < 9", "n >= 1", "k IN (0, 2)", "z BETWEEN 1 AND 5", "j ? 'p'", "i8 > k"),
    *("(k = 1 OR z > 2)", "ar @> '{1}'", "k IS NULL", "z > 0 AND 10 / z > 2", "id % 3 <> 0"),
    *("i2 <= 1::bigint", "d > '1999-12-31'", "z = 2", "t <> 'a'", "z > -7", "i4 >= -5"),
    *("i8 < 9223372036854775807", "i8 > -9223372036854775808", "i4 <> hashtext('a')", "po <= 2"),
]

INTEGERS = ["i2", "i4", "i8", "po", "hashtext(t)", "i4::bigint * 2", "length(t)", "z - k"]
EXACT = [*INTEGERS, "n", "odd", "n * z"]
ORDERED = [*EXACT[:-1], "f4", "f8", "t", "ci", "ch", "e", "d", "iv", "ar", "es", "ip", "ts"]
SPREADS = ["variance", "var_pop", "stddev", "stddev_pop"]


@dataclasses.dataclass
class Aggregate:
    call: str
    strategy: str = KERNEL
    shown: str = "{}"
    rolls_up: bool = False  # is it incremental under grouping sets?


@dataclasses.dataclass
class Query:
    sql: str
    strategy: str | None  # the fastest one, over time windows; None if any will do
    admits: dict  # for each stream, the condition on rows that its WHERE does not exclude
    raises: dict = dataclasses.field(default_factory=dict)  # likewise, the rows that raise
    keys: tuple | None = ()  # what it groups the stream by, if that is known


def spelled(column, expression=None):
    return SPELLING.get(column, "{}").format(expression or column)


class Generator:
    def __init__(self, rng, extensions):
        self.rng = rng
        self.pick = rng.choice
        self.extensions = extensions

    def row(self, null_share):
        return [
            None if self.rng.random() < null_share else self.pick(values)
            for _, values in COLUMNS.values()
        ]

    def kernel_aggregate(self):
        pick = self.pick
        ordered, any_column = pick(ORDERED), pick(list(COLUMNS))
        extreme = SPELLING.get(ordered, "{}")
        return pick(
            [
                Aggregate("count(*)", rolls_up=True),
                Aggregate(f"count({any_column})", rolls_up=True),
                Aggregate(f"sum({pick([*EXACT, 'f4', 'f8', 'iv'])})", rolls_up=True),
                Aggregate(f"avg({pick([*EXACT, 'f4', 'f8', 'iv'])})", rolls_up=True),
                Aggregate(f"{pick(['min', 'max'])}({ordered})", shown=extreme, rolls_up=True),
                Aggregate(f"{pick(SPREADS)}({pick(EXACT)})", rolls_up=True),
                Aggregate(f"{pick(SPREADS)}({pick(['f4', 'f8'])})", shown=ROUNDED),
                Aggregate(f"{pick(['bool_and', 'bool_or', 'every'])}(bo)", rolls_up=True),
                Aggregate(f"bit_{pick(['and', 'or', 'xor'])}({pick(INTEGERS)})", rolls_up=True),
                Aggregate(
                    f"count(DISTINCT {pick([*INTEGERS, 'n', 'f8', 't', 'ci', 'e', 'j', 'u'])})"
                ),
                Aggregate(
                    f"streamwin.{pick(['first', 'last'])}({any_column}, {pick(['id', '-id'])})"
                ),
            ]
        )

    def partial_aggregate(self):
        choices = [
            Aggregate("squares(i4)"),
            Aggregate(f"largest({self.pick(['t', 'e', 'i8', 'p', 'u'])})"),
            Aggregate("bag(t)"),
            Aggregate(f"mean({self.pick(['n', 'odd'])})"),
            Aggregate("regr_count(z, k)"),
            Aggregate("covar_pop(z, k)", shown=ROUNDED),
        ]
        if "hll" in self.extensions:
            choices.append(Aggregate("hll_add_agg(hll_hash_text(t))", shown="hll_cardinality({})"))
        if "tdigest" in self.extensions:
            choices.append(Aggregate("tdigest(z::float8, 100)", shown="tdigest_count({})"))
        return dataclasses.replace(self.pick(choices), strategy=PARTIAL)

    def buffered_aggregate(self):
        call = self.pick(
            [
                f"array_agg({self.pick(['e', 'f8', 'p', 'j', 'n'])} ORDER BY id)",
                "string_agg(left(t, 3), ',' ORDER BY id DESC)",
                "percentile_cont(0.5) WITHIN GROUP (ORDER BY z)",
                "mode() WITHIN GROUP (ORDER BY e)",
                "rank(2) WITHIN GROUP (ORDER BY z)",
                "sum(DISTINCT i4)",
                "count(DISTINCT (k, bo))",
                "serial_squares(i4)",
                "jsonb_object_agg(id, j)",
                "streamwin.last(e, id::numeric)",
            ]
        )
        return Aggregate(call, BUFFERED)

    def aggregates(self, rolled_up=False):
        """Returns a select list with the columns v0, v1 and so on, and the strategy it allows."""
        kinds = [self.kernel_aggregate, self.partial_aggregate, self.buffered_aggregate]
        chosen = [kind() for kind in self.rng.choices(kinds, [14, 2, 1], k=self.rng.randint(1, 4))]
        if rolled_up and self.rng.random() < 0.8:
            chosen = [aggregate for aggregate in chosen if aggregate.rolls_up] or chosen
        columns = []
        for i, aggregate in enumerate(chosen):
            only = f" FILTER (WHERE {self.pick(CONDITIONS)})" if self.rng.random() < 0.2 else ""
            columns.append(f"{aggregate.shown.format(aggregate.call + only)} AS v{i}")
        strategy = max((aggregate.strategy for aggregate in chosen), key=STRATEGIES.index)
        if rolled_up and not all(aggregate.rolls_up for aggregate in chosen):
            strategy = BUFFERED
        return ", ".join(columns), strategy

    def condition(self):
        return self.pick(
            ["true", self.pick(CONDITIONS), " AND ".join(self.rng.sample(CONDITIONS, 2))]
        )

    def source(self):
        """A filtered stream `a`: the text before SELECT, what follows FROM, and the filter."""
        where = self.condition()
        return self.pick(
            [
                *[("", f"a WHERE {where}", where)] * 4,
                ("", f"(SELECT * FROM a WHERE {where}) s", where),
                ("", f"(SELECT * FROM (TABLE a) s WHERE {where}) s", where),
                ("", f"small_a WHERE {where}", f"z < 4 AND {where}"),
                (f"WITH s AS (SELECT * FROM a WHERE {where}) ", "s", where),
                ("WITH s AS MATERIALIZED (TABLE a) ", f"s WHERE {where}", where),
            ]
        )

    def grouped(self):
        keys = tuple(self.pick([[], ["k"], self.rng.sample(KEYS, 1), self.rng.sample(KEYS, 3)]))
        columns, strategy = self.aggregates()
        before, source, where = self.source()
        shown = "".join(f"{spelled(key)} AS g{i}, " for i, key in enumerate(keys))
        sql = f"{before}SELECT {shown}count(*) AS c, min(id) AS least, {columns} FROM {source}"
        sql += f" GROUP BY {', '.join(keys)}" if keys else ""
        sql += self.pick(["", "", " HAVING count(*) > 1", " HAVING max(z) > 2 OR min(k) = 0"])
        return Query(sql, strategy, {"a": where}, keys=keys)

    def above_groups(self):
        inner = self.grouped()
        sql = self.pick(
            [
                "{} ORDER BY c DESC, least LIMIT 2",
                "{} ORDER BY c FETCH FIRST 1 ROW WITH TIES",
                "SELECT DISTINCT ON (c) * FROM ({}) g ORDER BY c, least",
                "SELECT *, rank() OVER (ORDER BY c), sum(c) OVER () AS total FROM ({}) g",
                "SELECT max(c) AS most, count(v0) AS groups FROM ({}) g",
                "SELECT g.*, label FROM ({}) g LEFT JOIN dim ON dim.k = g.c",
                "SELECT label, c, v0 FROM dim FULL JOIN ({}) g ON dim.k = g.c",
                "WITH g AS ({}) SELECT * FROM g WHERE c = (SELECT max(c) FROM g)",
                "SELECT *, (SELECT count(*) FROM dim WHERE dim.k < g.c) AS below FROM ({}) g",
                "SELECT g::text AS whole, generate_series(1, 2) AS copy FROM ({}) g",
                "SELECT *, streamwin.window_end() - streamwin.window_start() AS span FROM ({}) g",
                "SELECT c FROM ({}) g UNION SELECT k FROM dim",
                "SELECT label FROM dim WHERE k IN (SELECT c FROM ({}) g)",
            ]
        )
        return dataclasses.replace(inner, sql=sql.format(inner.sql))

    def grouping_sets(self):
        x, y = keys = tuple(self.rng.sample(sorted(set(KEYS) - set(SPELLING)), 2))
        columns, strategy = self.aggregates(rolled_up=True)
        before, source, where = self.source()
        sets = self.pick([f"ROLLUP ({x}, {y})", f"CUBE ({x}, {y})", f"GROUPING SETS ({x}, {y})"])
        having = self.pick(["", f" HAVING ({x}) IS NULL", " HAVING count(*) > 1"])
        sql = f"""{before}SELECT {x} AS x, {y} AS y, GROUPING({x}, {y}) AS level, {columns}
                  FROM {source} GROUP BY {sets}{having}"""
        return Query(sql, strategy, {"a": where}, keys=keys)

    def joined(self):
        kind = self.pick(["INNER", "LEFT", "RIGHT", "FULL"])
        other = self.pick(["a", "b", "b"])
        on = self.pick(["k", "k", "z", "e", "ci", "n", "t", "u"])
        left, right = self.condition(), self.condition()
        sides = (
            f"(SELECT * FROM a WHERE {left}) l {kind} JOIN (SELECT * FROM {other} WHERE {right}) r"
        )
        sql = self.pick(
            [
                f"SELECT l.id, r.id AS partner, r.p, l.es FROM {sides} ON l.{on} = r.{on}",
                f"""SELECT {spelled(on)} AS g, count(*) AS c, sum(r.i8) AS s, count(l.j) AS js
                    FROM {sides} USING ({on}) GROUP BY {on}""",
                f"""SELECT l.bo, count(*) AS c, max(r.t) AS t, avg(l.n) AS n
                    FROM {sides} ON l.{on} = r.{on} AND l.id < r.id GROUP BY ROLLUP (l.bo)""",
                f"""SELECT coalesce(r.z, -1) AS z, md5(l::text) AS whole, label
                    FROM {sides} ON l.{on} = r.{on} LEFT JOIN dim ON dim.k = r.k""",
                f"""SELECT id, t FROM a l WHERE {left} AND {self.pick(["", "NOT"])} EXISTS
                    (SELECT FROM {other} r WHERE {right} AND r.{on} = l.{on} AND r.id <> l.id)""",
                f"""SELECT id FROM a WHERE {left}
                    AND z {self.pick(["IN", "NOT IN", "> ALL"])}
                        (SELECT k FROM {other} WHERE {right})""",
                f"""SELECT id, (SELECT sum(r.z) FROM {other} r WHERE {right} AND r.{on} = l.{on})
                    FROM a l WHERE {left}""",
                f"""SELECT l.id, best FROM (SELECT * FROM a WHERE {left}) l LEFT JOIN LATERAL
                    (SELECT r.id AS best FROM {other} r WHERE {right} AND r.{on} = l.{on}
                     ORDER BY r.z, r.id LIMIT 1) s ON true""",
                f"""SELECT {self.aggregates()[0]} FROM (SELECT * FROM a WHERE {left}
                    UNION ALL SELECT * FROM {other} WHERE {right}) s GROUP BY k""",
                f"""SELECT k, e FROM a WHERE {left}
                    {self.pick(["UNION", "INTERSECT", "EXCEPT ALL"])}
                    SELECT k, e FROM {other} WHERE {right}""",
            ]
        )
        admits = {"a": left, "b": right} if other == "b" else {"a": f"({left}) OR ({right})"}
        return Query(sql, None, admits)

    def aggregated_join(self):
        """The aggregates are over `a`, which is joined to a lookup or to `b`."""
        columns, strategy = self.aggregates(rolled_up=True)
        where = self.condition()
        other, admits = self.pick(
            [
                ("(SELECT k AS ok, label FROM dim) o", {"a": where}),
                ("(SELECT k AS ok, e AS label FROM b WHERE bo) o", {"a": where, "b": "bo"}),
            ]
        )
        on = self.pick(["k", "z", "z % 3", "i8"])
        key = self.pick(KEYS)
        source = self.pick(
            [
                f"a JOIN {other} ON ok = {on} WHERE {where}",
                f"{other}, a WHERE {on} = ok AND {where}",
                f"(SELECT * FROM a WHERE {where}) a LEFT JOIN {other} ON k = ok",
                f"{other} CROSS JOIN a WHERE {where}",
            ]
        )
        sql = self.pick(
            [
                f"SELECT {columns} FROM {source}",
                f"SELECT label, {columns} FROM {source} GROUP BY label HAVING count(*) > 1",
                f"SELECT label, {spelled(key)} AS g, {columns} FROM {source} GROUP BY label, {key}",
                f"SELECT label, ok, {columns} FROM {source} GROUP BY ROLLUP (label, ok)",
                f"SELECT {columns} FROM a WHERE {where} AND {on} IN (SELECT ok FROM {other})",
            ]
        )
        if strategy == KERNEL and "b" in admits:
            strategy = MIXED
        return Query(sql, strategy, admits, keys=None)

    def rows(self):
        before, source, where = self.source()
        sql = self.pick(
            [
                "SELECT * FROM {}",
                "SELECT id, f8, t FROM {} ORDER BY z DESC, id LIMIT 3 OFFSET 1",
                "SELECT DISTINCT ON (k) k, id, j FROM {} ORDER BY k, ts DESC, id",
                "SELECT DISTINCT e, bo FROM {}",
                "SELECT id, lag(n) OVER (PARTITION BY k ORDER BY id), sum(z) OVER () FROM {}",
                "SELECT id, unnest(ar) AS item FROM {}",
                "SELECT id, ts - streamwin.window_start() AS age FROM {}",
                "SELECT max(streamwin.window_end() - ts) AS oldest FROM {}",
                "SELECT (SELECT min(label) FROM dim WHERE k = z) AS l, count(*) FROM {} GROUP BY 1",
            ]
        )
        return Query(before + sql.format(source), BUFFERED, {"a": where})

    def fixed(self):
        every, both = {"a": "true"}, {"a": "true", "b": "true"}
        return self.pick(
            [
                Query("SELECT to_jsonb(a) AS whole FROM a", BUFFERED, every),
                Query("SELECT count(a) AS c, max(md5(a::text)) AS m FROM a", BUFFERED, every),
                Query("SELECT a.id, md5(b::text) FROM a LEFT JOIN b USING (k, z)", BUFFERED, both),
                Query("SELECT md5(x::text) FROM (a JOIN dim USING (k)) x", BUFFERED, every),
                Query("SELECT id, item FROM a, unnest(es) item", BUFFERED, every),
                Query("SELECT * FROM totals_a WHERE c > 1", KERNEL, every, keys=("k",)),
                Query("SELECT id, s FROM b JOIN totals_a USING (k)", MIXED, both),
                Query("SELECT label, sum(z) FROM a JOIN dim USING (k) GROUP BY 1", KERNEL, every),
                Query(
                    "SELECT label, count(id) FROM dim LEFT JOIN a ON a.k = dim.k AND bo GROUP BY 1",
                    BUFFERED,
                    {"a": "bo"},
                ),
                Query(
                    "SELECT a.id, b.id AS other FROM a LEFT JOIN b ON a.k = b.k AND a.bo AND b.bo",
                    BUFFERED,
                    {"a": "true", "b": "bo"},
                ),
                Query(
                    "SELECT a.id FROM a LEFT JOIN b USING (z) WHERE b.id IS NULL", BUFFERED, both
                ),
                Query(
                    "SELECT k, (SELECT count(*) FROM dim WHERE dim.k = a.k) FROM a GROUP BY k",
                    KERNEL,
                    every,
                    keys=("k",),
                ),
                Query(
                    """WITH RECURSIVE r(n) AS (SELECT max(z) FROM a
                       UNION ALL SELECT n - 1 FROM r WHERE n > 3) TABLE r""",
                    KERNEL,
                    every,
                ),
                Query("SELECT streamwin.first(id, k), streamwin.last(id, k) FROM a", KERNEL, every),
                Query("SELECT array_agg(id) AS arrivals FROM a", BUFFERED, every),
                # These never divide by zero, though some rows have one.
                Query(
                    "SELECT sum(60 / z), count(*) FROM a WHERE z > (SELECT abs(avg(z)) FROM a)",
                    BUFFERED,
                    every,
                ),
                Query(
                    "SELECT id, label FROM a LEFT JOIN dim ON z <> 0 AND dim.k < 6 / z",
                    BUFFERED,
                    every,
                ),
                Query(
                    "SELECT 60 / z FROM (TABLE a UNION ALL TABLE b) s WHERE z <> 0 ORDER BY 1",
                    BUFFERED,
                    both,
                ),
                Query("SELECT sum(60 / z) FILTER (WHERE z <> 0), count(*) FROM a", KERNEL, every),
                Query(
                    "SELECT CASE WHEN min(abs(z)) > 0 THEN 6 / z END FROM a GROUP BY z",
                    KERNEL,
                    every,
                    keys=("z",),
                ),
            ]
        )

    def raising(self):
        value, bad = self.pick(
            [
                ("60 / z", "z = 0"),
                ("i4 + 1", "i4 = 2147483647"),
                ("jsonb_array_length(j)", "jsonb_typeof(j) <> 'array'"),
                ("z::positive", "z <= 0"),
            ]
        )
        one, two = {"a": bad}, {"a": bad, "b": bad}
        sql, strategy, raises = self.pick(
            [
                ("SELECT sum({}) AS s, count(*) FROM a", KERNEL, one),
                ("SELECT count(*) FROM a WHERE {} IS NULL OR id > 0", KERNEL, one),
                ("SELECT squares(x) FROM (SELECT {} AS x FROM a) s", PARTIAL, one),
                ("SELECT max({}), count(*) FILTER (WHERE bo) FROM a", KERNEL, one),
                ("SELECT sum({}) FILTER (WHERE bo) FROM a", KERNEL, {"a": f"bo AND {bad}"}),
                ("SELECT id, {} AS x FROM a", BUFFERED, one),
                ("SELECT id FROM a ORDER BY {}, id LIMIT 2", BUFFERED, one),
                ("SELECT id, sum({}) OVER (ORDER BY id) FROM a", BUFFERED, one),
                (
                    "SELECT {} AS x, mode() WITHIN GROUP (ORDER BY k) FROM a GROUP BY CUBE (1)",
                    BUFFERED,
                    one,
                ),
                ("SELECT id FROM a WHERE {} IN (SELECT k FROM dim)", BUFFERED, one),
                ("SELECT id, label FROM a JOIN dim ON dim.k = {}", BUFFERED, one),
                ("SELECT id, label FROM a, dim WHERE dim.k = {}", BUFFERED, one),
                ("SELECT label, sum({}) FROM dim LEFT JOIN a USING (k) GROUP BY 1", BUFFERED, one),
                ("SELECT sum({}) FROM (SELECT a.* FROM a JOIN dim USING (k)) s", BUFFERED, one),
                ("SELECT sum({}) FROM (TABLE a UNION ALL TABLE b) s", BUFFERED, two),
                ("SELECT sum({}) FROM (SELECT * FROM a ORDER BY id) s", BUFFERED, one),
                ("SELECT id, x FROM a, generate_series(1, ({}) % 3) x", BUFFERED, one),
                ("SELECT id FROM a LEFT JOIN dim ON bo AND dim.k = {}", BUFFERED, one),
                ("SELECT count(*) FROM a JOIN dim ON dim.k = {}", None, one),
                (
                    "SELECT id, x.p FROM a, jsonb_to_record(j) x(p int)",
                    BUFFERED,
                    {"a": "jsonb_typeof(j) <> 'object'"},
                ),
                (
                    "WITH s AS (TABLE a) SELECT sum({}), (SELECT count(*) FROM s) FROM s",
                    BUFFERED,
                    one,
                ),
                (
                    "SELECT id, x FROM a, jsonb_array_elements(j) x",
                    BUFFERED,
                    {"a": "jsonb_typeof(j) <> 'array'"},
                ),
                (
                    "SELECT id, jsonb_object_keys(j) FROM a",
                    BUFFERED,
                    {"a": "jsonb_typeof(j) <> 'object'"},
                ),
            ]
        )
        return Query(sql.format(value), strategy, dict.fromkeys(raises, "true"), raises)

    def query(self):
        shapes = {
            self.grouped: 8,
            self.above_groups: 3,
            self.grouping_sets: 2,
            self.joined: 4,
            self.aggregated_join: 3,
            self.rows: 2,
            self.fixed: 2,
            self.raising: 3,
        }
        return self.rng.choices(list(shapes), list(shapes.values()))[0]()
