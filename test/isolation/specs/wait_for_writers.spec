# The watermark does not pass the rows of an open transaction.

setup
{
  CREATE TABLE s (seconds int);
  DO $$ BEGIN
    PERFORM streamwin.create_stream('s', 'seconds', time_unit => 's', out_of_orderness => '0',
                                    wait_for_writers => '1 hour');
    PERFORM streamwin.create_window('w', streamwin.tumble('10 s'), 'SELECT count(*) FROM s',
                                    emit_when_stalled => NULL);
  END $$;
}
teardown { DROP TABLE s, w, w_late CASCADE; }

session a
step a_insert { BEGIN; INSERT INTO s VALUES (7), (5); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_insert { BEGIN; INSERT INTO s VALUES (15); }
step b_commit { COMMIT; }

session fast
step timed { DO $$ BEGIN PERFORM streamwin.alter_stream('s', idle_timeout => '1 hour'); END $$; }
step impatient { DO $$ BEGIN PERFORM streamwin.alter_stream('s', wait_for_writers => '1 ms'); END $$; }
step outwait { DO 'BEGIN PERFORM pg_sleep(0.002); END'; }
step to_30 { INSERT INTO s VALUES (30); }
step to_40 { DO $$ BEGIN PERFORM streamwin.advance_watermark('s', to_timestamp(40)); END $$; }
step sync { DO 'BEGIN PERFORM streamwin.sync(); END'; }
step show
{
  SELECT extract(epoch FROM watermark)::int AS watermark, rows_late,
         (SELECT sum(count) FROM w) AS rows_fired
  FROM streamwin.windows WHERE window_name = 'w';
}

permutation a_insert to_30 sync show a_commit sync show
permutation a_insert to_40 sync show a_rollback sync show
permutation a_insert b_insert to_30 a_commit sync show b_commit sync show

# The same where passing time can move the watermark too.
permutation timed a_insert to_30 sync show a_commit sync show

# Rows that are late already are not waited for.
permutation to_30 a_insert to_40 sync show a_commit sync show

# Nor is a transaction that takes too long.
permutation impatient a_insert outwait to_30 sync show a_commit sync show
