# However create_window and a writer interleave, each row counts once and the writer never waits.

setup
{
  CREATE TABLE s (id int, ts timestamptz DEFAULT '2024-01-01');
  DO $$ BEGIN PERFORM streamwin.create_stream('s', 'ts'); END $$;
  INSERT INTO s VALUES (1);
}
teardown { DROP TABLE s, w, w_late CASCADE; }

session writer
setup { BEGIN; }
step write { INSERT INTO s VALUES (2); }
step write_commit { COMMIT; }

session creator
step begin { BEGIN; INSERT INTO s VALUES (3); }
step begin_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO s VALUES (3); }
step create
{
  DO $$ BEGIN
    PERFORM streamwin.create_window('w', streamwin.tumble('1 hour'),
      'SELECT array_agg(id ORDER BY id) AS ids FROM s', emit_when_stalled => NULL);
  END $$;
}
step commit { INSERT INTO s VALUES (4); COMMIT; }
step sync { DO 'BEGIN PERFORM streamwin.sync(); END'; }
step show { SELECT ids FROM w_live; }

permutation begin write write_commit create commit sync show
permutation begin write create write_commit commit sync show
permutation begin write create commit sync show write_commit sync show
permutation begin create write write_commit commit sync show
permutation begin create write commit write_commit sync show

# The backfill sees more than the creator's own snapshot does.
permutation begin_repeatable write write_commit create commit sync show
