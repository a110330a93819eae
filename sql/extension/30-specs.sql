--
-- Window specifications
--

CREATE TYPE streamwin.window_spec AS (
    kind text,
    size interval,
    slide interval,
    origin timestamptz,
    timezone text,
    size_rows bigint,
    slide_rows bigint,
    fire_when text,
    ttl interval
);
COMMENT ON TYPE streamwin.window_spec IS 'how create_window cuts a stream into windows';

CREATE FUNCTION streamwin.tumble(size interval, origin timestamptz DEFAULT NULL, timezone text DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('tumble', size, NULL, origin, timezone, NULL, NULL, NULL, NULL)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.tumble IS 'windows of one size, end to end';

CREATE FUNCTION streamwin.hop(size interval, slide interval, origin timestamptz DEFAULT NULL, timezone text DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('hop', size, slide, origin, timezone, NULL, NULL, NULL, NULL)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.hop IS 'windows of one size, one starting every slide';

CREATE FUNCTION streamwin.cumulate(size interval, step interval, origin timestamptz DEFAULT NULL, timezone text DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('cumulate', size, step, origin, timezone, NULL, NULL, NULL, NULL)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.cumulate IS 'windows with one start that grow by a step up to a size';

CREATE FUNCTION streamwin.session(gap interval)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('session', gap, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.session IS 'per key, rows no more than a gap apart';

CREATE FUNCTION streamwin.count_window(size bigint, slide bigint DEFAULT NULL, ttl interval DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('count_window', NULL, NULL, NULL, NULL, size, slide, NULL, ttl)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.count_window IS 'per key, the last size rows, every slide rows';

CREATE FUNCTION streamwin.global(fire_when text DEFAULT NULL, ttl interval DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('global', NULL, NULL, NULL, NULL, NULL, NULL, fire_when, ttl)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.global IS 'per key, all rows until one satisfies a condition';
