# Targets that work before PostgreSQL is installed, and so without PGXS.
#
#   make check                     every test, in a throwaway cluster
#   make check-PART [ARGS=...]     regress, pgtap, conformance or pytest alone
#   make check-sanitized           the tests under AddressSanitizer and UBSan
#   make check-versions [ARGS=...] the tests on PostgreSQL 15 to 18, or on those named
#   make check-cluster [ARGS=...]  three servers on loopback against one
#   make check-packages            install from the archive, git and the Debian package
#   make dist                      pack the last commit
#   make fixture                   write this version's dump in test/fixtures
#   make demo                      a short tour
#   make bench [ARGS=...]          see bench/compare --help
#   make lint, make format
#
# PG_CONFIG chooses the installation; the default is Debian's PostgreSQL 15.

CHECK_PARTS = check-regress check-pgtap check-conformance check-pytest

.PHONY: check $(CHECK_PARTS) check-sanitized check-versions check-cluster check-packages
.PHONY: dist fixture demo bench lint format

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

check-cluster:
	@scripts/deps check
	@scripts/check pytest test/several_servers.py $(ARGS)

check-packages:
	@scripts/deps packages
	@scripts/check-packages

dist:
	@scripts/dist

fixture:
	@scripts/deps build
	@scripts/fixture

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
