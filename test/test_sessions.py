"""Session windows whose rows are rewritten."""


def test_replay_remembers_a_session_that_began_behind_the_watermark(cluster):
    with cluster.connect() as db:
        db.execute("""
            CREATE TABLE s (ts timestamptz);
            SELECT streamwin.create_stream('s', 'ts', out_of_orderness => '1 hour');
            SELECT streamwin.create_window('w', streamwin.session('10 minutes'),
                'SELECT count(*) FROM s', allowed_lateness => '1 hour', emit_when_stalled => NULL);
            SELECT streamwin.advance_watermark('s', '2025-01-01 09:15')""")
        for time, closed in (("09:00", True), ("09:10", False)):
            db.execute("INSERT INTO s VALUES (%s)", [f"2025-01-01 {time}"])
            db.sync()
            assert db.value("SELECT is_closed FROM w") == closed
        db.execute("CHECKPOINT")  # or the crash could undo the last step of the worker

    cluster.restart("immediate")
    with cluster.connect() as db:
        db.execute("SELECT streamwin.advance_watermark('s', '2025-01-02')")
        db.sync()
        assert db.rows("SELECT count, is_closed FROM w") == [(2, True)]
