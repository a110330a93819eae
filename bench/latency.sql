-- The p50 and p99 delay, in ms, from the commit that closes a window until its
-- result is visible. Run by `compare latency` on the tumble workload.
CREATE UNLOGGED TABLE delays (ms float8);
DO $$
DECLARE
  start timestamptz;
  committed timestamptz;
BEGIN
  FOR i IN 0..500 LOOP
    start := timestamptz '2025-01-01' + i * interval '10 s';
    INSERT INTO tumble SELECT start + interval '5 s', k, k FROM generate_series(1, 100) k;
    COMMIT;
    committed := clock_timestamp();
    WHILE i > 0 AND NOT EXISTS (SELECT FROM result WHERE window_start = start - interval '10 s') LOOP
      IF clock_timestamp() - committed > '10 s' THEN
        RAISE 'no result after 10 s';
      END IF;
    END LOOP;
    INSERT INTO delays SELECT 1000 * extract(epoch FROM clock_timestamp() - committed) WHERE i > 0;
    COMMIT;
    PERFORM pg_sleep(random() * 0.02);
  END LOOP;
END
$$;
SELECT unnest(percentile_disc('{0.5, 0.99}'::float8[]) WITHIN GROUP (ORDER BY ms)) FROM delays;
