"""Every object has a comment, and docs/reference.md names all that are not internal."""

import pathlib
import re

PAGE = (pathlib.Path(__file__).resolve().parent.parent / "docs" / "reference.md").read_text()
MEMBERS = """
    SELECT classid, objid, description
    FROM pg_depend
    JOIN pg_extension e ON (refclassid, refobjid) = (e.tableoid, e.oid) AND deptype = 'e'
    LEFT JOIN pg_description ON (classoid, objoid) = (classid, objid)
    WHERE extname = 'streamwin'
"""


def public(catalog):
    return f"""
        {catalog} o JOIN ({MEMBERS}) m ON (classid, objid) = (o.tableoid, o.oid)
                                      AND description NOT LIKE 'internal: %'
    """


def table_rows(heading):
    """The rows of the tables in a section and its subsections, each as its cells."""
    section = re.search(rf"^(#+) {heading}\n(.*?)(?=^(?!\1#)#|\Z)", PAGE, re.DOTALL | re.MULTILINE)
    return [line[1:].split("|") for line in section[2].splitlines() if line.startswith("| ")]


def names(cell):
    return set(re.findall(r"`([\w.]+)`", cell))


def first_column(heading):
    return {name for row in table_rows(heading) for name in names(row[0])}


def test_every_object_has_a_comment(db):
    # From PostgreSQL 17, array types and tables' row types are members too.
    assert not db.rows(f"""
        SELECT pg_describe_object(classid, objid, 0) FROM ({MEMBERS}) m
        WHERE description IS NULL
          AND NOT EXISTS (SELECT FROM pg_depend d
                          WHERE (d.classid, d.objid, d.deptype) = (m.classid, m.objid, 'i'))
    """)


def test_functions_and_arguments(db):
    stream, window = first_column("Stream options"), first_column("Window options")
    options = {
        "create_stream": stream,
        "alter_stream": stream,
        "create_window": window,
        "alter_window": window - {"backfill"},
    }
    documented = {}
    for cells in table_rows("Reference"):
        for name, signature in re.findall(r"`(\w+)\((.*?)\)`", cells[0]):
            arguments = set(re.findall(r"(?:^|, )(\w+)", signature))
            documented[name] = (arguments | options.get(name, set()), names(cells[1]))

    functions = db.rows(f"SELECT proname, pronargs, proargnames FROM {public('pg_proc')}")
    assert set(documented) == {name for name, _, _ in functions}
    for name, inputs, arguments in functions:
        signature, mentioned = documented[name]
        assert signature == set((arguments or [])[:inputs]), name
        assert mentioned >= set((arguments or [])[inputs:]), name


def test_views(db):
    documented = {}
    for cells in table_rows("Views")[1:]:
        for view in names(cells[0]):
            columns = documented[view] = set()
        columns |= names(cells[1])

    views = db.rows(f"""
        SELECT relname,
               ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = o.oid AND attnum > 0)
        FROM {public("pg_class")}
    """)
    assert documented == {name: set(columns) for name, columns in views}


def test_output_columns(db):
    db.execute("""
        CREATE TABLE e (ts timestamptz);
        SELECT streamwin.create_stream('e', 'ts');
        SELECT streamwin.create_window('w', streamwin.tumble('1 s'), 'SELECT count(*) FROM e');
    """)
    columns = {column.name for column in db.execute("SELECT * FROM w, w_late").description}
    assert first_column("Output") == columns - {"count"}


def test_settings(db):
    settings = db.rows("SELECT name FROM pg_settings WHERE name LIKE 'streamwin.%'")
    assert first_column("Settings") == {"shared_preload_libraries", *(name for (name,) in settings)}
