/*
 * worker.h
 *	  The launcher, and the workers that run a database's windows.
 */
#ifndef STREAMWIN_WORKER_H
#define STREAMWIN_WORKER_H

#include "engine/engine.h"

#define MSECS(n) ((Duration) (n) *1000)

/* A worker's handle on its partition of one window. */
typedef struct Consumer
{
	int32 window_id;
	bool paused;
	Engine *engine;	 /* NULL until recovered, and after an error */
	List *relations; /* a change to any of these makes the engine stale */
	bool stale;

	int64 passed_commit; /* all up to this one has been consumed and fired */
	bool caught_up;		 /* its last step reached the end of the log */
	TimestampTz tick_at; /* when it needs a tick */
	TimestampTz step_at; /* when it needs a step, with or without records */
	Duration budget;	 /* extra time for its next step */

	TimestampTz unsaved_since; /* when it first got ahead of its checkpoint */
	bool state_unsaved;		   /* in more than its cursor */

	TimestampTz rest_until; /* to keep to max_emit_rate */
	TimestampTz retry_at;	/* no step before this */
	Duration backoff;		/* 0 unless it has failed */
	TimestampTz blocked_since;
	Oid blocked_on; /* the relation that its last step could not lock */
} Consumer;

/* The state of this process, if it is a worker. */
typedef struct Worker
{
	Database *database;
	Lane *lane;
	uint32 part;
	dsa_area *area;
	MemoryContext context;
	MemoryContext round_context;
	Duration recovery_time; /* spent so far, which a turn has to be worth */
	List *consumers;
	bool definitions_changed;
	bool has_streams;
	bool had_streams;
	bool dropped; /* the extension is not there */
	bool leaving; /* save all that can be saved */
} Worker;

extern Worker worker;

/* launcher.c */
extern int max_workers;
extern void launcher_register(void);
extern void launcher_stop_workers(Oid database);

/* worker.c */
extern void worker_handle_signals(void);
extern void worker_sleep_until(TimestampTz time);
extern bool worker_begin_transaction(void);
extern void worker_commit(void);
extern ErrorData *worker_try(void (*work)(void *), void *arg);

/* consumers.c */
extern void consumers_watch(void);
extern void consumers_refresh(void);
extern void consumer_discard_engine(Consumer *consumer);

/* step.c */
extern void consumer_step(Consumer *consumer, int64 settled);

/* retention.c */
extern TimestampTz retention_due(void);
extern void retention_request(bool options_changed);
extern void retention_step(void);

/* trim.c */
extern TimestampTz trim_due(void);
extern void trim_request(TimestampTz when);
extern void trim_after_checkpoint(void);
extern void trim_log(int64 settled, bool behind);

#endif /* STREAMWIN_WORKER_H */
