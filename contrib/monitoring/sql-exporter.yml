# For prometheus-sql-exporter. List one connection for each database with windows.
# The role needs nothing but membership in pg_monitor.
jobs:
  - name: streamwin
    interval: 15s
    connections:
      - postgres://prometheus@/postgres?host=/var/run/postgresql&sslmode=disable
    queries:
      - name: streamwin_window
        help: Counters and state of each window; the col label says which
        allow_zero_rows: true
        labels: [window_name]
        values:
          - rows_in
          - rows_late
          - rows_out
          - backlog_rows
          - state_bytes
          - spill_bytes
          - restarts
          - watermark_lag_seconds
          - checkpoint_age_seconds
          - checkpoint_duration_seconds
          - failed
          - blocked
          - paused
        query: |
          SELECT window_name, rows_in::float8, rows_late::float8, rows_out::float8,
                 backlog_rows::float8, state_bytes::float8, spill_bytes::float8, restarts::float8,
                 coalesce(extract(epoch FROM watermark_lag)::float8, 'NaN') AS watermark_lag_seconds,
                 coalesce(extract(epoch FROM checkpoint_age)::float8, 'NaN') AS checkpoint_age_seconds,
                 coalesce(extract(epoch FROM checkpoint_duration)::float8, 'NaN') AS checkpoint_duration_seconds,
                 (state = 'failed')::int::float8 AS failed,
                 (state = 'blocked')::int::float8 AS blocked,
                 (state = 'paused')::int::float8 AS paused
          FROM streamwin.windows

      - name: streamwin_workers
        help: Workers of this database that run, and that wait for a slot
        values: [running, waiting]
        query: |
          SELECT count(pid)::float8 AS running,
                 count(*) FILTER (WHERE state = 'waiting')::float8 AS waiting
          FROM streamwin.workers WHERE database = current_database()

      - name: streamwin_log
        help: Disk space of the log and the checkpoints
        values: [bytes]
        query: |
          SELECT (pg_total_relation_size('streamwin.log_commit')
                  + pg_total_relation_size('streamwin.blob_chunk'))::float8 AS bytes
