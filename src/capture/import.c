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
SQL_FUNCTION(streamwin_capture_correction);

Datum
streamwin_subscription_name(PG_FUNCTION_ARGS)
{
	if (!IsLogicalWorker() || MySubscription == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(MySubscription->name));
}

/* capture_correction(tableoid, row, retracted): as a sink does for a cascade */
Datum
streamwin_capture_correction(PG_FUNCTION_ARGS)
{
	CapturedStream *stream =
		capture_trigger_stream(fcinfo, capture_argument_relid(fcinfo, 1));

	if (stream != NULL)
		capture_change(stream,
					   PG_GETARG_BOOL(2) ? SEGMENT_RETRACTED : SEGMENT_REVISED,
					   ALL_COLUMN_BITS,
					   capture_deform(stream, fcinfo->args[1]));
	PG_RETURN_BOOL(false);
}
