/*
 * fold.c
 *	  The kernel for built-in aggregates that just apply an operation to their
 *	  values in turn: min and max of any type, bool_and, bit_or and the like.
 */
#include "postgres.h"

#include "accum/accum.h"

static void
fold_lay_out(Accum *accum, RecordLayout *layout)
{
	accum->seen = layout_flag(layout);
	accum->offset = layout_value(layout, accum->arg_types.types);
	accum->private = palloc(sizeof(FmgrInfo));
	fmgr_info(accum->function, accum->private);
}

static Datum
fold_finish(Accum *accum, const Arena *arena, const char *record, bool *isnull)
{
	ValueType *type = accum->arg_types.types;

	*isnull = !*FIELD(const bool, record, accum->seen);
	if (*isnull)
		return 0;
	return value_from_stored(type,
							 field_get(arena, type, record + accum->offset));
}

static inline void
apply(Accum *accum, Arena *arena, char *record, Datum value)
{
	ValueType *type = accum->arg_types.types;
	bool first;
	Datum state = fold_finish(accum, arena, record, &first);

	if (!first)
		value =
			FunctionCall2Coll(accum->private, accum->collation, state, value);
	if (first || value != state)
		field_set(arena, type, record + accum->offset,
				  value_to_stored(type, value));
	*FIELD(bool, record, accum->seen) = true;
}

static void
fold_add(Accum *accum, Arena *arena, char *const *records, const Vector *args,
		 int n)
{
	for (int i = 0; i < n; i++)
		apply(accum, arena, records[i], args->values[i]);
}

static void
fold_merge(Accum *accum, Arena *arena, char *const *records,
		   const Arena *from_arena, char *const *from, int n)
{
	for (int i = 0; i < n; i++)
	{
		bool isnull;
		Datum value = fold_finish(accum, from_arena, from[i], &isnull);

		if (!isnull)
			apply(accum, arena, records[i], value);
	}
}

const AccumMethods fold_kernel = {"fold",	0,			fold_lay_out,
								  fold_add, fold_merge, fold_finish};
