/*
 * portable.h
 *	  The stored form of values that embed OIDs.
 */
#ifndef STREAMWIN_PORTABLE_H
#define STREAMWIN_PORTABLE_H

#include "lib/stringinfo.h"

extern void portable_write(StringInfo out, Oid type, Datum value);
extern Datum portable_read(StringInfo in, Oid type);

#endif /* STREAMWIN_PORTABLE_H */
