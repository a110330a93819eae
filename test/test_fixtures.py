"""Every version's dump is restored and run to its end; see scripts/fixture."""

import pathlib
import subprocess
import sys

import pytest

DUMPS = sorted((pathlib.Path(__file__).parent / "fixtures").glob("*.dump"))
KINDS = {"tumble", "hop", "cumulate", "session", "count_window", "global"}


def test_this_version_has_a_dump(db):
    version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'streamwin'")
    assert version in [dump.stem for dump in DUMPS]


@pytest.mark.skipif(sys.byteorder != "little", reason="durable formats have the server's order")
@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_dump_reaches_its_final_output(db, dump):
    db.execute("DROP EXTENSION streamwin")
    subprocess.run(["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump, db.info.dbname], check=True)

    behind = db.rows("""SELECT kind FROM streamwin.windows
                        WHERE backlog_rows > 0 AND checkpoint_at IS NOT NULL""")
    assert {kind for (kind,) in behind} == KINDS

    db.execute("CALL go_on()")
    db.sync()
    assert db.assert_same("SELECT * FROM output()", "TABLE expected") > 100
    assert db.value("SELECT sum(rows_late) FROM streamwin.windows") == 0
    for name in ("tumbling", "hopping", "cumulating", "sessions", "joined", "cascaded"):
        assert db.rows("SELECT * FROM streamwin.verify(%s)", [name]) == []
