/*
 * control.c
 *	  advance_watermark(), mark_idle() and fire().
 *
 * They only write to the log, so they take effect at commit, in order with the
 * transaction's rows.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/api.h"
#include "capture/capture.h"

SQL_FUNCTION(streamwin_advance_watermark);
SQL_FUNCTION(streamwin_mark_idle);
SQL_FUNCTION(streamwin_fire);

/* The source is the call's last argument. */
static Datum
tell_sources(FunctionCallInfo fcinfo, SegmentKind kind, TimestampTz time)
{
	Oid relid = DatumGetObjectId(api_required(fcinfo, "stream"));
	int last = PG_NARGS() - 1;
	char *source =
		PG_ARGISNULL(last) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(last));
	Stream *stream;

	api_begin_change(fcinfo);
	api_stream(relid, RowExclusiveLock);
	stream = captured_stream(relid)->def;
	api_require_event_time(stream);

	if (source != NULL)
		source = stream_check_source(stream, source);
	capture_control(kind, stream->id, stream->version, time, source);
	PG_RETURN_VOID();
}

Datum
streamwin_advance_watermark(PG_FUNCTION_ARGS)
{
	return tell_sources(fcinfo, SEGMENT_HEARTBEAT,
						DatumGetTimestampTz(api_required(fcinfo, "to_time")));
}

Datum
streamwin_mark_idle(PG_FUNCTION_ARGS)
{
	return tell_sources(fcinfo, SEGMENT_IDLE, 0);
}

Datum
streamwin_fire(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(api_required(fcinfo, "name"));
	Window *window;

	api_begin_change(fcinfo);
	api_check_owner(relid);
	window = window_from_row(api_window(relid, ShareLock));
	if (window->kind != WINDOW_GLOBAL)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("\"%s\" is not a global window", window->name),
			errdetail("Other windows are fired by the watermark or by their row count."),
			errhint("To close windows of event time, use streamwin.advance_watermark."));
	capture_control(SEGMENT_FIRE, window->id, 0, 0, NULL);
	PG_RETURN_VOID();
}
