/*
 * rows.h
 *	  A segment of rows on its way through an engine.
 */
#ifndef STREAMWIN_ROWS_H
#define STREAMWIN_ROWS_H

#include "engine/engine.h"

typedef struct Rows
{
	Engine *engine;
	int input;
	Feed *feed;
	const Segment *segment;
	int n;
	Vector *columns; /* decoded on demand */
	Vector times;
	MinMax bounds; /* no time lies outside; they are exact if none is NULL */
	uint64 first_sequence;
	uint8 *verdicts; /* NULL while every row is accepted */
	char **details;
} Rows;

/* Which of the segment's rows a batch's i'th row is. */
static inline int
rows_index(const Rows *rows, const Vector *sequence, int i)
{
	return (int) (sequence->values[i] - rows->first_sequence);
}

extern Rows rows_open(Engine *engine, int input, const Segment *segment);
extern Vector *rows_unpack(Rows *rows, int attnum);
extern const Vector *rows_column(Rows *rows, AttrNumber attnum);
extern Batch rows_evaluate(Rows *rows, Program *program);
extern void rows_reject(Rows *rows, int row, Verdict verdict, char *detail);
extern void rows_report(Rows *rows);

#endif /* STREAMWIN_ROWS_H */
