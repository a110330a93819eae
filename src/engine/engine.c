/*
 * engine.c
 *	  Assembling an engine, and asking it what it waits for.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "engine/engine.h"

#define PASS_ON_EVERY USECS_PER_SEC

/*
 * An engine with no state yet, which is freed by deleting its context.  With
 * area NULL it is private.
 */
Engine *
engine_create(int32 window_id, uint32 part, dsa_area *area)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "streamwin engine",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(context);
	Engine *engine = palloc0(sizeof(Engine));

	engine->context = context;
	engine->window_id = window_id;
	engine->part = part;
	engine->control = arena_create(area);
	engine->groups = arena_create(area);
	engine->runtime = AllocSetContextCreate(context, "streamwin runtime",
											ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(previous);
	return engine;
}

static void
open_state(Engine *engine)
{
	Arena *arena = engine->control;

	if (arena->root == 0)
	{
		arena->root =
			arena_alloc0(arena, offsetof(EngineState, versions) +
									engine->plan->ninputs * sizeof(int32));
		((EngineState *) arena_at(arena, arena->root))->cursor =
			(Cursor){.commit = engine->def->first_commit,
					 .offset = NOT_BEGUN,
					 .passed = DT_NOBEGIN};
	}
	engine->state = arena_at(arena, arena->root);
}

/*
 * Builds, or builds again, all that derives from the catalogs.  The caller has
 * assumed the window's identity.
 */
void
engine_prepare(Engine *engine)
{
	MemoryContext previous = MemoryContextSwitchTo(engine->runtime);

	MemoryContextReset(engine->runtime);
	engine->batch_context =
		AllocSetContextCreate(engine->runtime, "streamwin batch",
							  BATCH_CONTEXT_SIZES);
	engine->def = window_load(engine->window_id);
	engine->plan = plan_create(engine->def);
	engine_check_signature(engine, plan_signature(engine->plan));

	engine->repairable = window_repair_obstacle(engine->def) == NULL;

	open_state(engine);
	engine->clock = clock_open(engine->control, &engine->state->clock,
							   engine->plan->ninputs);
	engine->windower = windower_open(engine->plan, engine->groups);
	engine->feeds = palloc0(engine->plan->ninputs * sizeof(Feed));
	engine_attach_streams(engine);
	MemoryContextSwitchTo(previous);
}

/* The first signature is the one that all others must equal. */
void
engine_check_signature(Engine *engine, const char *signature)
{
	if (engine->signature == NULL)
		engine->signature = MemoryContextStrdup(engine->context, signature);
	if (strcmp(engine->signature, signature) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("query of window \"%s\" no longer matches its state",
					   engine->def->name),
				errdetail("A view or an aggregate that it uses has been replaced."),
				errhint("Put that back as it was, or create the window again."));
}

/* Loads the options that the state was built under. */
void
engine_attach_streams(Engine *engine)
{
	for (int i = 0; i < engine->plan->ninputs; i++)
	{
		if (engine->state->versions[i] != 0)
			feed_open(engine, i, engine->state->versions[i],
					  clock_attach_stream);
	}
}

/* Starts work in a new transaction, or with another output. */
void
engine_begin(Engine *engine, Output *output)
{
	MemoryContextReset(engine->plan->step_context);
	windower_begin(engine->windower, output);
}

/* Must precede a checkpoint, and the end of the transaction. */
void
engine_flush(Engine *engine)
{
	if (engine->windower->methods->flush != NULL)
		engine->windower->methods->flush(engine->windower);
}

Position
engine_position(const Engine *engine)
{
	return (Position){engine->state->cursor.commit,
					  engine->state->cursor.offset,
					  engine->windower->state->fired_to};
}

/* Does the time of every record matter, and not only its own streams' rows? */
bool
engine_is_timed(const Engine *engine)
{
	return engine->clock->timed || engine->def->ttl != FOREVER;
}

/* Would a tick now let the watermark past the transactions that held it? */
bool
engine_hold_is_released(const Engine *engine, TimestampTz now)
{
	StringInfoData notes;

	initStringInfo(&notes);
	notes_add_holds(&notes, now);
	return clock_hold_limit(engine->clock, (Note *) notes.data,
							notes.len / sizeof(Note),
							engine->windower->methods
								->oldest_accepted(engine->windower)) >
		   engine->clock->times->watermark;
}

/* Readers of the results have windows of their own, whose ends we do not know. */
static TimestampTz
wanted_watermark(const Engine *engine)
{
	TimestampTz due = engine->windower->methods->next_due(engine->windower);

	if (captured_stream(engine->def->result) == NULL &&
		!OidIsValid(export_find(engine->def)))
		return due;
	return Min(due, time_plus(engine->clock->times->watermark, PASS_ON_EVERY));
}

/* When the engine next needs a tick, if no other record comes. */
TimestampTz
engine_deadline(const Engine *engine)
{
	Windower *windower = engine->windower;

	if (!engine_is_timed(engine))
		return DT_NOEND;
	return Min(clock_deadline(engine->clock, wanted_watermark(engine)),
			   clock_when(engine->clock, counted_next_expiry(windower)));
}
