/*
 * gen: deterministic input for the benchmark workloads (see workloads.md).
 *
 *     cc -O2 -o gen gen.c
 *     ./gen STREAM [ROWS [SEED]] > STREAM.csv
 *
 * Integer arithmetic only, so the bytes are the same on every platform, and a
 * shorter run is a prefix of a longer one with the same seed.
 */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define START_MS INT64_C(1735689600000) /* 2025-01-01 00:00:00 UTC */
#define ROWS_PER_MS 100
#define DISORDER_MS 2000
#define MAX_ROWS UINT64_C(4000000000)
#define TEXT_KEYS 10000
#define SESSION_KEYS 100000
#define ACTIVE_BURSTS 6400

enum stream
{
	TUMBLE,
	WIDE,
	TEXT,
	HOP,
	SESSION,
	DISTINCT,
	JOIN_LEFT,
	JOIN_RIGHT,
	NSTREAMS
};

static const char *const stream_names[NSTREAMS] = {
	"tumble",  "tumble_wide", "tumble_text", "hop",
	"session", "distinct",	  "join_left",	 "join_right"};

static uint64_t rng_state;

/* The splitmix64 output function. */
static uint64_t
mix(uint64_t z)
{
	z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
	return z ^ (z >> 31);
}

/* Uniform in [0, n). */
static uint32_t
uniform(uint32_t n)
{
	rng_state += UINT64_C(0x9e3779b97f4a7c15);
	return (uint32_t) (((mix(rng_state) >> 32) * n) >> 32);
}

/* Decimal digits of v, zero-padded to at least width. */
static char *
put_digits(char *p, uint64_t v, int width)
{
	char digits[20];
	int n = 0;

	do
		digits[n++] = (char) ('0' + v % 10);
	while ((v /= 10) != 0 || n < width);
	while (n > 0)
		*p++ = digits[--n];
	return p;
}

static char *
put_field(char *p, uint64_t v)
{
	*p++ = ',';
	return put_digits(p, v, 1);
}

static char *
put_fixed(char *p, uint32_t v, uint32_t unit, int decimals)
{
	p = put_field(p, v / unit);
	*p++ = '.';
	return put_digits(p, v % unit, decimals);
}

/* "2025-01-01 00:00:01.234+00" */
static char *
put_timestamp(char *p, int64_t ms)
{
	static struct
	{
		time_t second;
		char text[32];
	} cache[4];
	time_t second = (time_t) (ms / 1000);
	int slot = (int) (second % 4);

	if (cache[slot].second != second)
	{
		struct tm tm;

		strftime(cache[slot].text, sizeof cache[slot].text,
				 "%Y-%m-%d %H:%M:%S.", gmtime_r(&second, &tm));
		cache[slot].second = second;
	}
	memcpy(p, cache[slot].text, 20);
	p = put_digits(p + 20, (uint64_t) (ms % 1000), 3);
	memcpy(p, "+00", 3);
	return p + 3;
}

/* Zipf with exponent 1: "/item/", a 4-digit rank, "/", 8 to 18 hex digits. */
static char *
put_text_key(char *p)
{
	static uint32_t cumulative[TEXT_KEYS];
	uint32_t lo = 0, hi = TEXT_KEYS - 1, pick;

	if (cumulative[0] == 0)
		for (uint32_t i = 0, total = 0; i < TEXT_KEYS; i++)
			cumulative[i] = total += 100000000 / (i + 1);
	pick = uniform(cumulative[TEXT_KEYS - 1]);
	while (lo < hi)
	{
		uint32_t mid = (lo + hi) / 2;

		if (cumulative[mid] > pick)
			hi = mid;
		else
			lo = mid + 1;
	}
	memcpy(p, ",/item/", 7);
	p = put_digits(p + 7, lo, 4);
	*p++ = '/';
	for (uint32_t i = 0, n = 8 + (lo + 5) * 7 % 11; i < n; i++)
		*p++ = "0123456789abcdef"[mix(lo * 32 + i + 1) & 15];
	return p;
}

/*
 * Each row continues one of ACTIVE_BURSTS bursts of 25 to 75 rows.  A key comes
 * back about 50 s later, so no two rows of a key are ever close to one session
 * gap apart and the answer does not depend on how a system breaks that tie.
 */
static uint32_t
session_key(void)
{
	static struct
	{
		uint32_t key, left;
	} bursts[ACTIVE_BURSTS];
	static uint64_t started;
	uint32_t i = uniform(ACTIVE_BURSTS);

	if (bursts[i].left == 0)
	{
		bursts[i].key = (uint32_t) (started++ * 61813 % SESSION_KEYS);
		bursts[i].left = 25 + uniform(51);
	}
	bursts[i].left--;
	return bursts[i].key;
}

static int
parse_number(const char *text, uint64_t *result)
{
	char *end;

	errno = 0;
	*result = strtoull(text, &end, 10);
	return text[0] >= '0' && text[0] <= '9' && *end == '\0' && errno == 0;
}

int
main(int argc, char **argv)
{
	uint64_t rows = 20000000, seed = 1;
	int stream = 0;

	while (argc > 1 && stream < NSTREAMS &&
		   strcmp(argv[1], stream_names[stream]) != 0)
		stream++;
	if (argc < 2 || argc > 4 || stream == NSTREAMS ||
		(argc > 2 && (!parse_number(argv[2], &rows) || rows > MAX_ROWS)) ||
		(argc > 3 && !parse_number(argv[3], &seed)))
	{
		fputs("usage: gen STREAM [ROWS [SEED]]    (defaults: 20000000 rows, seed 1)\nstreams:",
			  stderr);
		for (int i = 0; i < NSTREAMS; i++)
			fprintf(stderr, " %s", stream_names[i]);
		fputc('\n', stderr);
		return 2;
	}
	rng_state = mix(seed);
	setvbuf(stdout, NULL, _IOFBF, 1 << 16);

	for (uint64_t i = 0; i < rows; i++)
	{
		char line[128];
		char *p = put_timestamp(line, START_MS + (int64_t) (i / ROWS_PER_MS) +
										  uniform(DISORDER_MS));

		switch (stream)
		{
			case TUMBLE:
			case HOP:
			case WIDE:
				p = put_field(p, uniform(stream == WIDE ? 200000 : 1000));
				p = put_field(p, uniform(10000));
				break;
			case TEXT:
				p = put_text_key(p);
				p = put_field(p, uniform(10));
				p = put_fixed(p, uniform(1000000), 100, 2);
				/* Eighths add up exactly in a float8, in any order. */
				p = put_fixed(p, uniform(8000) * 125, 1000, 3);
				break;
			case SESSION:
				p = put_field(p, session_key());
				p = put_field(p, uniform(10000));
				break;
			case DISTINCT:
				p = put_field(p, uniform(100));
				p = put_field(p, uniform(10000));
				break;
			default:
				/* Both join streams are cut from the same sequence of rows. */
				if (i % 11 == 0)
				{
					p = put_field(p, i / 11);
					p = put_field(p, uniform(100));
				}
				else
				{
					uint64_t newest = i / 11;

					p = put_field(p, newest - uniform(newest < 1000 ?
														  (uint32_t) newest + 1 :
														  1000));
					p = put_field(p, uniform(10000));
				}
				if ((i % 11 == 0) != (stream == JOIN_LEFT))
					continue;
		}
		*p++ = '\n';
		if (fwrite(line, (size_t) (p - line), 1, stdout) != 1)
			break;
	}
	if (fflush(stdout) != 0 || ferror(stdout))
	{
		perror("gen");
		return 1;
	}
	return 0;
}
