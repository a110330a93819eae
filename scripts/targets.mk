# Targets that work before PostgreSQL is installed, and so without PGXS.
#
#   make check                     every test, in a throwaway cluster
#   make check-PART [ARGS=...]     regress, pgtap, conformance or pytest alone
#   make check-sanitized           the tests under AddressSanitizer and UBSan
#   make check-versions [ARGS=...] the tests on PostgreSQL 15 to 18, or on those named
#   make demo                      a short tour
#   make bench [ARGS=...]          see bench/compare --help
#   make lint, make format
#
# PG_CONFIG chooses the installation; the default is Debian's PostgreSQL 15.

CHECK_PARTS = check-regress check-pgtap check-conformance check-pytest

.PHONY: check $(CHECK_PARTS) check-sanitized check-versions demo bench lint format

check:
	@scripts/deps check
	@scripts/check

$(CHECK_PARTS): check-%:
	@scripts/deps check
	@scripts/check $* $(ARGS)

check-sanitized:
	@scripts/deps check
	@scripts/sanitize $(ARGS)

check-versions:
	@scripts/deps check
	@scripts/versions $(ARGS)

demo:
	@scripts/deps build
	@scripts/with-cluster psql -Xq -f demo/demo.sql

bench:
	@scripts/deps bench
	@scripts/with-cluster -c fsync=on -c shared_buffers=1GB -c max_wal_size=4GB \
		bench/compare $(or $(ARGS),drain)

lint:
	@scripts/deps lint
	@scripts/lint

format:
	@scripts/deps lint
	@scripts/lint --format
