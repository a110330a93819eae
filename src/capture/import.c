/*
 * import.c
 *	  Capturing what logical replication brings from other servers' windows.
 *
 * streamwin.import_table() sets up the triggers that call these.
 */
#include "postgres.h"

#include "replication/logicalworker.h"
#include "replication/worker_internal.h"
#include "utils/builtins.h"

#include "capture/capture.h"

SQL_FUNCTION(streamwin_subscription_name);
SQL_FUNCTION(streamwin_capture_result);

Datum
streamwin_subscription_name(PG_FUNCTION_ARGS)
{
	if (!IsLogicalWorker() || MySubscription == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(MySubscription->name));
}

/*
 * capture_result(tableoid, row, deleted, corrects) does what a sink does for a
 * cascade on one server.  A deletion that corrects nothing is retention.
 */
Datum
streamwin_capture_result(PG_FUNCTION_ARGS)
{
	CapturedStream *stream =
		capture_trigger_stream(fcinfo, capture_argument_relid(fcinfo, 1));
	bool deleted = PG_GETARG_BOOL(2);
	bool corrects = PG_GETARG_BOOL(3);

	if (stream != NULL && corrects)
		capture_change(stream, deleted ? SEGMENT_RETRACTED : SEGMENT_REVISED,
					   ALL_COLUMN_BITS,
					   capture_deform(stream, fcinfo->args[1]));
	else if (stream != NULL && !deleted)
		capture_row(stream, capture_deform(stream, fcinfo->args[1]));
	PG_RETURN_BOOL(false);
}
