ifneq ($(filter check check-% demo bench dist fixture lint format,$(MAKECMDGOALS)),)
include scripts/targets.mk
else

MODULE_big = streamwin
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c src/*/*.c))
EXTENSION = streamwin
EXTVERSION = $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" streamwin.control)
DATA_built = streamwin--$(EXTVERSION).sql
DATA = $(wildcard sql/upgrade/*.sql)
PGFILEDESC = "streamwin - event-time windows over ordinary tables"

REGRESS = $(sort $(basename $(notdir $(wildcard sql/*.sql))))
REGRESS_OPTS = --load-extension=streamwin
ISOLATION = $(sort $(basename $(notdir $(wildcard test/isolation/specs/*.spec))))
ISOLATION_OPTS = --inputdir=test/isolation --load-extension=streamwin

PG_CPPFLAGS = -Isrc
PG_CFLAGS = -fvisibility=hidden -ftree-vectorize

# Bitcode serves only to inline functions into queries, which ours never are.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard src/*/*.h)

$(DATA_built): $(sort $(wildcard sql/extension/*.sql))
	cat $^ >$@

endif
