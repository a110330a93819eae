"""What ordinary roles can and cannot do.  Alice owns stream t; Bob starts with no rights on it."""

import uuid

import psycopg
import pytest
from psycopg import sql

from harness import wait_until

COUNT = "SELECT count(*) AS n FROM t"
CLOSE = "SELECT streamwin.advance_watermark('t', '2024-02-01')"
INSERT = "INSERT INTO t VALUES ('2024-01-01', 'secret')"


def log_in(db, name):
    role = f"{name}_{uuid.uuid4().hex}"
    db.execute(f"""CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role};
                   GRANT CREATE ON DATABASE {db.info.dbname} TO {role}""")
    with db.another(user=role) as connection:
        connection.role = role
        yield connection
    db.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")


@pytest.fixture
def alice(db):
    for connection in log_in(db, "alice"):
        connection.execute("""
            CREATE TABLE t (ts timestamptz, key text);
            SELECT streamwin.create_stream('t', 'ts', source_column => 'key')""")
        yield connection


@pytest.fixture
def bob(db):
    yield from log_in(db, "bob")


def window(db, name, query=COUNT):
    db.execute(
        "SELECT streamwin.create_window(%s, streamwin.tumble('1 min'), %s,"
        " emit_when_stalled => NULL)",
        [name, query],
    )


def denied(db, *commands):
    for command in commands:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute(command)


def test_owner_needs_no_superuser(db, alice):
    window(alice, "w")
    alice.execute(f"""{INSERT}; SELECT streamwin.alter_stream('t', max_lag => '1 h'),
                      streamwin.pause_window('w'), streamwin.resume_window('w')""")
    alice.sync()
    assert alice.value("SELECT n FROM w_live") == 1
    assert alice.value("SELECT source FROM streamwin.sources") == "secret"
    alice.execute(f"SELECT streamwin.mark_idle('t'); {CLOSE}")
    alice.sync()
    assert alice.value("SELECT n FROM w") == 1
    alice.execute("SELECT streamwin.drop_window('w', true), streamwin.drop_stream('t')")

    alice.execute("SELECT streamwin.create_stream('t', 'ts')")
    window(alice, "w")
    db.execute(f"DROP OWNED BY {alice.role}")
    assert db.rows("TABLE streamwin.windows") == db.rows("TABLE streamwin.streams") == []


def test_writer_can_only_insert(db, alice, bob):
    window(alice, "w")
    alice.execute(f"GRANT INSERT ON t TO {bob.role}")
    bob.execute(INSERT)
    bob.execute("""
        CREATE TABLE mine (ts timestamptz);
        CREATE TRIGGER copy AFTER INSERT ON mine FOR EACH ROW
        WHEN (streamwin.capture(NEW.tableoid, ROW(NEW.ts, 'x')::t))
        EXECUTE FUNCTION streamwin.capture_trigger()""")
    calls = [
        "capture('t'::regclass, ROW(now(), 'x')::t)",
        "capture_update('t'::regclass, ROW(now(), 'x')::t, ROW(now(), 'y')::t)",
        "capture_delete('t'::regclass, ROW(now(), 'x')::t, '(0,1)')",
        "advance_watermark('t', now())",
        "mark_idle('t')",
        "alter_stream('t', out_of_orderness => '0')",
        "drop_stream('t')",
        "pause_window('w')",
        "drop_window('w')",
        "fire('w')",
        "explain('w')",
        "refresh('w', '-infinity', 'infinity')",
        "alter_window('w', allowed_lateness => '1 h')",
        "finish_restore()",
        f"create_window('v', streamwin.global(), '{COUNT}', backfill => false)",
    ]
    denied(bob, *(f"SELECT streamwin.{call}" for call in calls), "INSERT INTO mine VALUES (now())")
    denied(bob, "TABLE w", "TABLE w_live", "TABLE w_late", "TABLE w_query")
    denied(bob, "SELECT FROM streamwin.open_rows('w') AS r (n int)")
    denied(bob, "SELECT * FROM streamwin.verify('w', '-infinity', 'infinity')")
    with pytest.raises(psycopg.errors.DatatypeMismatch):
        alice.execute(
            "SELECT * FROM streamwin.open_rows('w') AS r (a text, b text, c text, d text)"
        )
    own = "SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'S')"
    tables = db.rows(f"{own} AND relnamespace = 'streamwin'::regnamespace")
    denied(bob, *(f"TABLE {table}" for (table,) in tables))
    for view in ("streams", "windows", "sources"):
        assert bob.rows(f"TABLE streamwin.{view}") == []

    db.execute(f"GRANT pg_write_all_data TO {bob.role}")
    denied(bob, "INSERT INTO streamwin.log_commit VALUES (99, '')")
    bob.sync()
    assert alice.value("SELECT n FROM w_live") == 1


def test_reader_of_results_sees_no_data_of_the_stream(alice, bob):
    window(alice, "w")
    window(alice, "failing", "SELECT min(key)::int FROM t")
    alice.execute(f"GRANT SELECT ON w, w_live, failing TO {bob.role}; {INSERT}")
    alice.sync()
    assert bob.value("SELECT n FROM w_live") == 1
    assert set(bob.rows("SELECT source FROM streamwin.sources")) == {(None,)}

    alice.execute(CLOSE)
    with pytest.raises(psycopg.Error, match="secret"):
        alice.sync()
    with pytest.raises(psycopg.Error) as error:
        bob.sync()
    assert "secret" not in str(error.value) + str(bob.rows("TABLE streamwin.windows"))


@pytest.mark.parametrize(
    ("take_away", "give_back"),
    [
        ("REVOKE SELECT ON t FROM PUBLIC", "GRANT SELECT ON t TO PUBLIC"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "ALTER TABLE t DISABLE ROW LEVEL SECURITY"),
    ],
)
def test_rights_are_checked_again(alice, bob, take_away, give_back):
    alice.execute("GRANT SELECT ON t TO PUBLIC")
    window(bob, "w")
    bob.sync()
    alice.execute(f"{take_away}; {INSERT}; {CLOSE}")
    with pytest.raises(psycopg.Error, match=r"permission denied|row-level security"):
        bob.sync()
    denied(
        bob, "TABLE w_live", f"SELECT streamwin.create_window('v', streamwin.global(), '{COUNT}')"
    )
    assert bob.rows("TABLE w") == []
    alice.execute(give_back)
    bob.sync()
    assert bob.value("SELECT n FROM w") == 1


def test_new_owner_takes_the_whole_window(db, alice, bob):
    window(alice, "w", "SELECT count(*) AS n, current_user::text AS who FROM t")
    alice.execute(f"GRANT SELECT ON t TO {bob.role}; {INSERT}")
    owners = """SELECT DISTINCT relowner::regrole::text FROM pg_class
                WHERE relname IN ('w', 'w_late', 'w_live', 'w_query')"""
    for part, role in (("w", bob), ("w_late", alice), ("w", bob)):
        db.execute(f"ALTER TABLE {part} OWNER TO {role.role}")
        assert db.value(owners) == role.role
    alice.execute(CLOSE)
    bob.sync()
    assert bob.rows("SELECT n, who FROM w_live") == [(1, bob.role)]


def test_attached_rows_count_despite_policies(alice):
    alice.execute("""
        CREATE TABLE p (ts timestamptz, key text) PARTITION BY LIST (key);
        SELECT streamwin.create_stream('p', 'ts');
        CREATE TABLE hidden AS SELECT now() AS ts, 'a' AS key;
        ALTER TABLE hidden ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    window(alice, "w", "SELECT count(*) FROM p")
    alice.execute("ALTER TABLE p ATTACH PARTITION hidden DEFAULT")
    alice.sync()
    assert alice.value("SELECT count FROM w_live") == 1


def test_query_and_triggers_cannot_leave_their_role(alice):
    alice.execute("""
        CREATE FUNCTION escape() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN RESET ROLE; RESET SESSION AUTHORIZATION; RETURN NEW; END'""")
    window(alice, "w")
    alice.execute("CREATE TRIGGER escape BEFORE INSERT ON w FOR EACH ROW EXECUTE FUNCTION escape()")
    alice.execute(f"{INSERT}; {CLOSE}")
    with pytest.raises(psycopg.Error, match="within security-restricted operation"):
        alice.sync()


def test_code_of_the_stream_runs_as_its_owner(db, alice):
    """A superuser's window must not lend its rights to Alice's functions."""
    alice.execute(f"""
        CREATE FUNCTION public.as_alice() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
        $$BEGIN ASSERT current_user = '{alice.role}'; RETURN true; END$$;
        CREATE FUNCTION mark(timestamptz) RETURNS timestamptz IMMUTABLE
        RETURN CASE WHEN as_alice() THEN $1 END;
        CREATE DOMAIN checked AS int CHECK (as_alice());
        CREATE TYPE nested AS (numbers checked[]);
        CREATE TYPE shade AS ENUM ('red');
        CREATE FUNCTION shade_json(shade) RETURNS json RETURN to_json(as_alice());
        CREATE CAST (shade AS json) WITH FUNCTION shade_json;
        ALTER TABLE t ADD nested nested DEFAULT '({{1}})', ADD shade shade DEFAULT 'red';
        SELECT streamwin.alter_stream('t', watermark => 'mark(ts)')""")
    window(db, "w", "SELECT nested, count(*) FROM t GROUP BY 1")
    alice.execute(f"{INSERT}; {CLOSE}")
    alice.execute(INSERT)
    db.sync()
    assert db.value("SELECT count FROM w") == 1
    assert db.rows("SELECT reason, data -> 'shade' FROM w_late") == [("late", True)]


def test_search_path_of_a_window_does_not_reach_the_watermark(alice, bob):
    alice.execute("""
        GRANT SELECT ON t TO PUBLIC;
        SELECT streamwin.alter_stream('t', watermark => $$date_trunc('day', ts, 'UTC')$$)""")
    bob.execute("""
        CREATE FUNCTION public.date_trunc(text, timestamptz, text) RETURNS timestamptz IMMUTABLE
        RETURN timestamptz '2000-01-01';
        SET search_path = public, pg_catalog""")
    window(bob, "w")
    alice.execute(INSERT)
    bob.sync()
    assert bob.value("SELECT watermark = '2024-01-01' FROM streamwin.windows")


def test_temporary_tables_of_a_reader_shadow_nothing(alice, bob):
    alice.execute("""
        CREATE TABLE lookup AS SELECT 'real' AS name;
        CREATE FUNCTION look() RETURNS text LANGUAGE plpgsql AS
        'BEGIN RETURN (TABLE lookup); END'""")
    window(alice, "w", "SELECT count(*), look() FROM t")
    alice.execute(f"GRANT SELECT ON w_live TO PUBLIC; {INSERT}")
    alice.sync()
    bob.execute("CREATE TEMP VIEW lookup AS SELECT 'shadow'; GRANT SELECT ON lookup TO PUBLIC")
    assert bob.value("SELECT look FROM w_live") == "real"


def test_odd_identifiers(alice):
    odd = sql.Identifier("O'd\"d; --\\ $$.é").as_string(alice)
    time, name = '"a b"', f'{odd}."select"'
    alice.execute(f"""CREATE SCHEMA {odd}; SET search_path = {odd};
                      CREATE TABLE {odd} ({time} timestamptz, {odd} text)""")
    alice.execute("SELECT streamwin.create_stream(%s, %s, watermark => %s)", [odd, "a b", time])
    alice.execute(
        "SELECT streamwin.create_window(%s, streamwin.session('1 min'), %s, key => %s,"
        " allowed_lateness => '1 h')",
        [name, f"SELECT {odd}, count(*) FROM {odd} GROUP BY 1", odd],
    )
    for command in (
        f"INSERT INTO {odd} VALUES ('2024-01-01', 'k'), ('2024-01-01 0:30', 'other')",
        f'ALTER TABLE {odd} RENAME {time} TO "from"; ALTER TABLE {name} RENAME count TO {time}',
        f"INSERT INTO {odd} VALUES ('2024-01-01', 'k')",
    ):
        alice.execute(command)
        alice.sync()
    assert alice.rows(f"SELECT {odd}, {time} FROM {name} WHERE is_closed") == [("k", 2)]
    alice.execute("SELECT streamwin.drop_window(%s, true), streamwin.drop_stream(%s)", [name, odd])


def test_owner_drops_a_database_that_has_a_worker(db, bob):
    name = f"{bob.role}_db"
    db.execute(f"CREATE DATABASE {name} OWNER {bob.role}")
    with db.another(dbname=name) as other:
        other.execute("""CREATE EXTENSION streamwin; CREATE TABLE t (ts timestamptz);
                         SELECT streamwin.create_stream('t', 'ts')""")
        window(other, "w")
        other.sync()
    gone = f"""SELECT count(*) = 0 FROM pg_stat_activity
               WHERE datname = '{name}' AND backend_type = 'client backend'"""
    wait_until(lambda: db.value(gone), "the session to end")
    bob.execute(f"DROP DATABASE {name} WITH (FORCE)")
