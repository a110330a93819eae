# Windows take transactions in the order of their commits, not of their inserts.

setup
{
  CREATE TABLE s (id int, seconds int);
  DO $$ BEGIN
    PERFORM streamwin.create_stream('s', 'seconds', time_unit => 's', out_of_orderness => '0',
                                    wait_for_writers => NULL);
    PERFORM streamwin.create_window('w', streamwin.tumble('10 s'),
      'SELECT array_agg(id) AS ids FROM s', emit_when_stalled => NULL);
  END $$;
}
teardown { DROP TABLE s, w, w_late CASCADE; }

session slow
setup { BEGIN; }
step slow_insert { INSERT INTO s VALUES (1, 1), (2, 2); }
step slow_commit { COMMIT; }
step slow_rollback { ROLLBACK; }

session fast
step same_window { INSERT INTO s VALUES (3, 3); }
step next_window { INSERT INTO s VALUES (4, 10); }
step sync { DO 'BEGIN PERFORM streamwin.sync(); END'; }
step show
{
  SELECT ids, is_closed, (SELECT array_agg(data->>'id' ORDER BY event_time) FROM w_late) AS late
  FROM w_live ORDER BY window_start;
}

# An open transaction does not keep later ones from being processed.
permutation slow_insert same_window sync show slow_commit next_window sync show
permutation slow_insert same_window slow_rollback next_window sync show

# Without wait_for_writers it can be overtaken, and the late table then has its rows.
permutation slow_insert same_window next_window slow_commit sync show
