"""DDL either works, with every row counted, or is refused."""

import psycopg
import pytest

from harness import wait_until

QUERY = "SELECT key, count(*) AS n, sum(value) AS total FROM t GROUP BY key"
PARTITIONED = "PARTITION BY LIST (key); CREATE TABLE rest PARTITION OF t DEFAULT"


def window(db, name, query, spec="tumble('1 min')"):
    db.execute(
        f"SELECT streamwin.create_window(%s, streamwin.{spec}, %s, emit_when_stalled => NULL)",
        [name, query],
    )


def define(db, table="", options="", query=QUERY):
    db.execute(f"""
        CREATE TABLE t (ts timestamptz, key int, value int, spare timestamptz) {table};
        SELECT streamwin.create_stream('t', 'ts' {options})""")
    window(db, "w", query)
    add(db)


def add(db, key=1, table="t"):
    db.execute(f"INSERT INTO {table} (ts, key, value) VALUES ('2024-01-01', {key}, 10)")


def counted(db, name="w"):
    db.sync()
    return db.value(f"SELECT sum(n) FROM {name}_live")


def refused(db, command, message):
    with pytest.raises(psycopg.Error, match=message):
        db.execute(command)


def trigger(db, event):
    return db.value(f"SELECT min(tgname::text) FROM pg_trigger WHERE tgname ~ '^streamwin_{event}'")


@pytest.mark.parametrize("table", ["t", "rest"])
def test_triggers_keep_firing(db, table):
    define(db, PARTITIONED)
    name = trigger(db, "insert")
    for command in ("DISABLE", "ENABLE REPLICA"):
        refused(db, f"ALTER TABLE {table} {command} TRIGGER {name}", "every session")
    db.execute("SET session_replication_role = replica")
    for command in ("DISABLE TRIGGER ALL", "ENABLE TRIGGER ALL", "DISABLE TRIGGER USER"):
        db.execute(f"ALTER TABLE {table} {command}")
        add(db)
    copy = f"""AFTER INSERT ON {table} FOR EACH ROW WHEN (streamwin.capture(NEW.tableoid, NEW))
               EXECUTE FUNCTION streamwin.capture_trigger()"""
    if table == "t":
        refused(db, f"CREATE TRIGGER again {copy}", "no copies")
        for event in ("insert", "update", "delete"):
            refused(db, f"DROP TRIGGER {trigger(db, event)} ON t", "must have the triggers")
        replaced = "AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION streamwin.capture_trigger()"
        refused(db, f"CREATE OR REPLACE TRIGGER {name} {replaced}", "must have the triggers")
    assert counted(db) == 4

    db.execute(f"""ALTER TRIGGER {name} ON t RENAME TO mine;
                   SELECT streamwin.drop_window('w'), streamwin.drop_stream('t')""")
    assert (
        db.value(
            "SELECT count(*) FROM pg_trigger WHERE tgrelid IN ('t'::regclass, 'rest'::regclass)"
        )
        == 0
    )


def test_partitions(db):
    define(db, PARTITIONED)
    db.execute("""
        CREATE TABLE two PARTITION OF t FOR VALUES IN (2);
        CREATE TABLE three (value int, spare timestamptz, key int, ts timestamptz)
            PARTITION BY LIST (value);
        CREATE TABLE ten PARTITION OF three FOR VALUES IN (10);
        CREATE TABLE eleven (LIKE t);
        INSERT INTO eleven SELECT '2024-01-01', 3, 11 FROM generate_series(1, 3000)""")
    add(db, 2)
    add(db, 3, "three")
    db.execute("ALTER TABLE t ATTACH PARTITION three FOR VALUES IN (3)")
    with db.transaction(force_rollback=True):
        db.execute("ALTER TABLE three ATTACH PARTITION eleven FOR VALUES IN (11)")
    db.execute("ALTER TABLE three ATTACH PARTITION eleven FOR VALUES IN (11)")
    db.execute("CREATE INDEX ON ONLY t (ts); CREATE INDEX two_ts ON two (ts)")
    db.execute("ALTER INDEX t_ts_idx ATTACH PARTITION two_ts")
    add(db, 3)
    db.sync()
    assert db.assert_same("SELECT key, n, total FROM w_live", QUERY) == 3

    db.execute("ALTER TABLE t DETACH PARTITION two; DROP TABLE three, rest")
    add(db, 2, "two")
    db.execute("CREATE TABLE four PARTITION OF t FOR VALUES IN (4)")
    db.execute("ALTER TABLE t DETACH PARTITION four CONCURRENTLY")
    add(db, 4, "four")
    assert counted(db) == 3004

    db.execute(
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER far FOREIGN DATA WRAPPER nothing"
    )
    far = "CREATE FOREIGN TABLE far PARTITION OF t FOR VALUES IN (5) SERVER far"
    refused(db, far, "is a foreign table")
    db.execute("SELECT streamwin.drop_window('w'), streamwin.drop_stream('t')")
    db.execute(far)
    refused(db, "SELECT streamwin.create_stream('t', 'ts')", "is a foreign table")


def test_generated_columns(db):
    columns = """at timestamptz, key int, value int GENERATED ALWAYS AS (key * 2) STORED,
                  ts timestamptz GENERATED ALWAYS AS (coalesce(at, 'epoch')) STORED"""
    db.execute(f"""
        CREATE TABLE t ({columns}) {PARTITIONED}; CREATE TABLE two ({columns});
        SELECT streamwin.create_stream('t', 'ts');
        INSERT INTO t (key) VALUES (1); INSERT INTO two (key) VALUES (2)""")
    window(db, "w", QUERY)
    db.execute("ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2)")
    db.execute("INSERT INTO t (key) VALUES (2), (3)")
    assert counted(db) == 4
    db.assert_same("SELECT key, n, total FROM w_live", QUERY)
    if db.info.server_version >= 170000:
        refused(db, "ALTER TABLE t ALTER value SET EXPRESSION AS (key)", 'Window "w" reads it')


def test_rowless_stream(db):
    db.execute("""CREATE FOREIGN TABLE t (ts timestamptz, key int, value int) SERVER streamwin;
                  SELECT streamwin.create_stream('t', 'ts')""")
    window(db, "w", QUERY)
    add(db)
    refused(db, "CREATE TABLE child () INHERITS (t)", "inheritance child")
    refused(db, "ALTER FOREIGN TABLE t DROP ts", 'Window "w" reads it')
    db.execute("ALTER FOREIGN TABLE t ADD extra int; ALTER FOREIGN TABLE t RENAME ts TO at")
    db.execute("INSERT INTO t VALUES ('2024-01-01', 1, 1)")
    assert counted(db) == 2


def test_inheritance(db):
    define(db)
    refused(db, "CREATE TABLE child () INHERITS (t)", "inheritance child")
    refused(db, "CREATE SCHEMA s CREATE TABLE child () INHERITS (t)", "inheritance child")
    refused(db, "CREATE TABLE child (LIKE t); ALTER TABLE child INHERIT t", "inheritance child")
    db.execute("CREATE TABLE parent (LIKE t); ALTER TABLE t INHERIT parent")
    db.execute("ALTER TABLE parent RENAME ts TO at; INSERT INTO t VALUES ('2024-01-01', 1, 1)")
    assert counted(db) == 2


def test_columns(db):
    define(db, options=", columns => '{key,value,spare}'")
    retype = "ALTER TABLE t ALTER ts TYPE timestamptz"
    for command in (f"{retype} USING ts + '1 day'", f"{retype}(0)", "ALTER TABLE t DROP ts"):
        refused(db, command, 'Window "w" reads it')
    refused(db, "ALTER TABLE t ALTER value TYPE bigint", "w_query")
    db.execute("SELECT streamwin.pause_window('w')")
    for command in (
        "ALTER TABLE t ALTER spare TYPE text",
        "ALTER TABLE t DROP spare",
        "SELECT streamwin.alter_stream('t', out_of_orderness => '1 s')",
        "ALTER TABLE t ADD extra int DEFAULT random()",
        "VACUUM FULL",
        "TRUNCATE t",
        "ALTER TABLE t SET UNLOGGED",
    ):
        add(db)
        db.execute(command)
    add(db)
    db.execute("""CREATE SCHEMA s; ALTER TABLE t RENAME value TO v; ALTER TABLE t SET SCHEMA s;
                  ALTER TABLE s.t RENAME TO u; SELECT streamwin.resume_window('w')""")
    assert counted(db) == 9


def test_column_of_earlier_options(db):
    define(db, options=", watermark => 'spare'")
    db.sync()
    db.execute("SELECT streamwin.pause_window('w')")
    add(db)
    db.execute("SELECT streamwin.alter_stream('t', watermark => NULL)")
    refused(db, "ALTER TABLE t DROP spare", "earlier options")
    db.execute("SELECT streamwin.resume_window('w')")

    def drop():
        try:
            return db.execute("ALTER TABLE t DROP spare")
        except psycopg.errors.DependentObjectsStillExist:
            return None

    wait_until(drop, "a checkpoint")
    db.execute("ALTER TABLE t ADD spare text; ALTER TABLE t RENAME spare TO other")
    db.end_worker()
    add(db)
    assert counted(db) == 3


def test_outputs(db):
    define(db)
    window(db, "up", "SELECT sum(n) AS n, sum(total) AS total FROM w", "tumble('1 h')")
    db.sync()
    db.execute("""
        CREATE TABLE keys (key int PRIMARY KEY);
        CREATE TABLE notes (key int);
        CREATE UNIQUE INDEX ON w (key);
        ALTER TABLE w RENAME total TO amount;
        ALTER TABLE w ADD note text DEFAULT 'new'""")
    for command in (
        "ALTER TABLE w RENAME window_end TO finish",
        "ALTER TABLE w_query RENAME n TO m",
        "ALTER TABLE w_live RENAME n TO m",
        "ALTER TABLE w_late DROP reason",
        "ALTER TABLE w SET UNLOGGED",
        "ALTER TABLE w ADD UNIQUE (n) DEFERRABLE",
        "ALTER TABLE w ADD FOREIGN KEY (key) REFERENCES keys INITIALLY DEFERRED",
        "ALTER TABLE notes ADD FOREIGN KEY (key) REFERENCES w (key) DEFERRABLE",
        """CREATE CONSTRAINT TRIGGER later AFTER INSERT ON w_late DEFERRABLE FOR EACH ROW
           EXECUTE FUNCTION suppress_redundant_updates_trigger()""",
    ):
        refused(db, command, 'window "w" could not go on')
    for part in ("VIEW w_live", "TABLE w_late", "VIEW w_query"):
        refused(db, f"DROP {part}", "cannot drop a part")

    add(db)
    db.sync()
    assert db.value("SELECT amount FROM w_live") == 20
    db.execute("ALTER TABLE w RENAME TO renamed")
    db.execute("SELECT streamwin.advance_watermark('t', '2024-02-01')")
    db.sync()
    assert db.rows("SELECT n, amount, note FROM renamed") == [(2, 20, "new")]
    assert db.rows("SELECT n, total FROM up") == [(2, 20)]


def test_views_under_a_window(db):
    define(db)
    db.execute("CREATE VIEW through AS TABLE t; CREATE VIEW factor AS SELECT 1 AS f")
    window(db, "v", "SELECT count(*) * (TABLE factor) AS n FROM through")
    for command in (
        "CREATE OR REPLACE VIEW through AS SELECT * FROM t WHERE key > 1",
        "CREATE TABLE u (LIKE t); CREATE OR REPLACE VIEW through AS TABLE u",
        "CREATE OR REPLACE VIEW factor AS SELECT max(key) AS f FROM t",
        f"CREATE OR REPLACE VIEW w_query AS {QUERY} HAVING false",
    ):
        refused(db, command, "reads a stream through view")
    db.execute("CREATE OR REPLACE VIEW factor AS SELECT 7 AS f")
    assert counted(db, "v") == 7


def test_types(db):
    db.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'ok');
        CREATE TYPE level AS ENUM ('low', 'high');
        CREATE TYPE unused AS ENUM ('a');
        CREATE TYPE span AS RANGE (subtype = mood);
        CREATE TYPE pair AS (moods mood[], spans span_multirange, at date, x float8);
        CREATE TABLE t (ts timestamptz, pair pair, label text);
        SELECT streamwin.create_stream('t', 'ts')""")
    queries = {
        "grouped": "SELECT pair, label::level, count(*) FROM t GROUP BY 1, 2",
        "whole": "SELECT jsonb_agg(t ORDER BY label, pair) FROM t",
    }
    for name, query in queries.items():
        window(db, name, query)
    insert = """INSERT INTO t
                SELECT '2024-01-01', jsonb_populate_record(NULL::pair, p::jsonb), 'low'
                FROM unnest(ARRAY['{"moods": "[0:1][1:1]={{ok},{NULL}}", "x": 0.1}', '{}',
                    '{"moods": [], "spans": "{(,sad],[ok,)}", "at": "2024-02-03"}',
                    '{"spans": "{}"}']) p"""
    db.execute(f"SET DateStyle = 'SQL, DMY'; {insert}; RESET DateStyle")
    db.sync()
    for command in (
        "mood RENAME VALUE 'ok' TO 'fine'",
        "level RENAME VALUE 'low' TO 'lower'",
        "pair DROP ATTRIBUTE at",
        "pair ADD ATTRIBUTE more int",
    ):
        refused(db, f"ALTER TYPE {command}", "keeps values of it")
    for command in (
        "TYPE unused RENAME VALUE 'a' TO 'b'",
        "TYPE mood ADD VALUE 'bad' BEFORE 'sad'",
        "TYPE pair RENAME ATTRIBUTE at TO day",
        "TABLE t ADD extra int",
    ):
        db.execute(f"ALTER {command}")
        db.execute(insert)
    db.execute("SELECT streamwin.advance_watermark('t', '2024-02-01')")
    db.sync()
    db.assert_same("SELECT pair, label, count FROM grouped", queries["grouped"])
    db.assert_same("SELECT jsonb_agg FROM whole", queries["whole"])

    window(db, "keyed", "SELECT count(DISTINCT t) FROM t")
    refused(db, "ALTER TABLE t ADD another int", 'Window "keyed" keeps values of it')


@pytest.mark.parametrize(
    "command",
    [
        "DROP TABLE t CASCADE",
        "DROP SCHEMA public CASCADE",
        "ALTER TABLE t DROP value CASCADE; SELECT streamwin.drop_stream('t')",
        "DROP TABLE w CASCADE; DROP TABLE t",
    ],
)
def test_cascading_drops(db, command):
    define(db)
    window(db, "up", "SELECT sum(n) FROM w")
    if "value" in command:
        command = f"SELECT streamwin.drop_window('up'); {command}"
    db.execute(command)
    db.sync()
    assert db.rows("SELECT window_name FROM streamwin.windows WHERE window_name = 'w'") == []
    assert db.rows("TABLE streamwin.streams") == []


def test_drop_extension(db):
    define(db)
    db.execute("SELECT streamwin.advance_watermark('t', '2024-02-01')")
    db.sync()
    refused(db, "DROP EXTENSION streamwin", "other objects depend")
    db.execute("DROP EXTENSION streamwin CASCADE")
    add(db)
    assert db.value("SELECT n FROM w") == 1

    db.execute("CREATE EXTENSION streamwin; SELECT streamwin.create_stream('t', 'ts')")
    window(db, "again", QUERY)
    assert counted(db, "again") == 2
    db.execute("SELECT streamwin.drop_window('again'), streamwin.drop_stream('t')")
    db.execute("DROP EXTENSION streamwin")


def test_unrelated_ddl_does_not_wait(db):
    define(db)
    with db.another() as other, other.transaction():
        other.execute("LOCK t, w, w_late, w_live, w_query")
        db.execute("""
            SET lock_timeout = '5 s';
            CREATE TABLE u (a int, b int) PARTITION BY LIST (a);
            CREATE TABLE u1 PARTITION OF u DEFAULT;
            ALTER TABLE u DROP b; ALTER TABLE u RENAME a TO c; ALTER TABLE IF EXISTS gone DROP b;
            CREATE OR REPLACE VIEW v AS TABLE u; DROP TABLE u CASCADE;
            CREATE TEMP TABLE u (a int); ALTER TABLE u DISABLE TRIGGER ALL; DROP TABLE u""")
    assert counted(db) == 1


def test_unlogged_stream_after_a_crash(cluster):
    with cluster.connect() as db:
        define(db, "; ALTER TABLE t SET UNLOGGED")
    cluster.restart("immediate")
    with cluster.connect() as db:
        add(db)
        assert (db.value("SELECT count(*) FROM t"), counted(db)) == (1, 2)


@pytest.mark.parametrize("option", ["out_of_orderness", "max_future", "wait_for_writers"])
def test_processing_time_refuses_options_that_it_would_ignore(db, option):
    db.execute("CREATE TABLE arrivals (n int)")
    with pytest.raises(psycopg.Error, match=f"{option} needs a time_column"):
        db.execute(f"SELECT streamwin.create_stream('arrivals', NULL, {option} => '7 s')")
    db.execute("SELECT streamwin.create_stream('arrivals', NULL)")
    with pytest.raises(psycopg.Error, match=f"{option} needs a time_column"):
        db.execute(f"SELECT streamwin.alter_stream('arrivals', {option} => '7 s')")


def test_a_prepared_insert_follows_changes_to_its_stream(db):
    db.execute("""
        CREATE TABLE kept (ts timestamptz, a int, b text);
        SELECT streamwin.create_stream('kept', 'ts', columns => '{a}');
        CREATE FUNCTION never() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE no_data_found; END';
        CREATE TRIGGER own AFTER INSERT ON kept FOR EACH ROW WHEN (NEW.a < 0)
            EXECUTE FUNCTION never();
        PREPARE add (int) AS INSERT INTO kept VALUES ('2025-01-01', $1, 'x')""")
    for a in range(3):
        db.execute(f"EXECUTE add ({a})")
    with pytest.raises(psycopg.errors.NoDataFound):
        db.execute("EXECUTE add (-1)")
    with pytest.raises(psycopg.errors.ObjectInUse, match="cannot change the columns"):
        db.execute("""INSERT INTO kept SELECT '2025-01-01', 1, 'x'
                      FROM streamwin.alter_stream('kept', columns => '{b}')""")

    with db.another() as other:
        other.execute("""
            SELECT streamwin.alter_stream('kept', columns => '{b}');
            SELECT streamwin.create_window('by_b', streamwin.tumble('1 day'),
                                           'SELECT b, count(*) FROM kept GROUP BY b')""")
    for a in range(3):
        db.execute(f"EXECUTE add ({a})")
    db.sync()
    assert db.rows("SELECT b, count FROM by_b_live") == [("x", 6)]
