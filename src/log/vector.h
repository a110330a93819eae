/*
 * vector.h
 *	  Columns of a batch, and loops over them.
 */
#ifndef STREAMWIN_VECTOR_H
#define STREAMWIN_VECTOR_H

#define MAX_BATCH_ROWS 8192

/* A column of a batch. */
typedef struct Vector
{
	Datum *values;
	bool *nulls; /* NULL if there are none */

	/* Until vector_expand(), values can be the digits of numerics... */
	bool is_decimal;
	uint8 scale;

	/* ...or places in a dictionary, if that is not NULL. */
	int nentries;
	Datum *dictionary;
} Vector;

static inline bool
vector_isnull(const Vector *vector, int i)
{
	return vector->nulls != NULL && vector->nulls[i];
}

static inline void
vectors_row(const Vector *vectors, int nvectors, int i, Datum *values,
			bool *nulls)
{
	for (int v = 0; v < nvectors; v++)
	{
		values[v] = vectors[v].values[i];
		nulls[v] = vector_isnull(&vectors[v], i);
	}
}

typedef struct MinMax
{
	int64 least;
	int64 greatest;
} MinMax;

static inline MinMax
bounds_hull(MinMax a, MinMax b)
{
	return (MinMax){Min(a.least, b.least), Max(a.greatest, b.greatest)};
}

static inline uint64
common_divisor(uint64 a, uint64 b)
{
	return b == 0 ? a : common_divisor(b, a % b);
}

extern MinMax bounds_of(const int64 *values, int n);
extern int count_between(const int64 *values, int n, int64 from, int64 to);

extern void vector_decode(Vector *vector, int n);
extern Vector vector_of_nulls(int n);
extern Vector vector_gather(const Vector *vector, const uint16 *rows, int n);
extern int rows_where(const bool *flags, int n, uint16 *rows);
extern void flag_between(const int64 *values, int n, int64 least,
						 int64 greatest, bool *flags);
extern int64 least_from(const int64 *values, int n, int64 from);

/* Must come before a vector's values are used as Datums of their type. */
static inline void
vector_expand(Vector *vector, int n)
{
	if (vector->is_decimal || vector->dictionary != NULL)
		vector_decode(vector, n);
}

#endif /* STREAMWIN_VECTOR_H */
