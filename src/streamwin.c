/*
 * streamwin.c
 *	  Loading the library: settings, shared memory, hooks and the launcher.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/guc.h"

#include "api/api.h"
#include "capture/capture.h"
#include "plan/scan.h"
#include "repair/repair.h"
#include "shmem/writers.h"
#include "worker/worker.h"

PG_MODULE_MAGIC;

static shmem_request_hook_type previous_request_hook;
static shmem_startup_hook_type previous_startup_hook;

extern PGDLLEXPORT void _PG_init(void);

static void
request_shared_memory(void)
{
	if (previous_request_hook != NULL)
		previous_request_hook();
	registry_request();
	writers_request();
}

static void
start_shared_memory(void)
{
	if (previous_startup_hook != NULL)
		previous_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	registry_startup();
	writers_startup();
	LWLockRelease(AddinShmemInitLock);
}

static void
define_settings(void)
{
	DefineCustomIntVariable("streamwin.max_workers",
							"Sets the maximum number of streamwin workers.",
							"Databases take turns if more of them have work.",
							&max_workers, 4, 1, 1024, PGC_SIGHUP, 0, NULL, NULL,
							NULL);
	DefineCustomIntVariable("streamwin.max_state_memory",
							"Sets the maximum shared memory for the state of all windows.",
							"State beyond this goes to temporary files.",
							&max_state_memory, 256 * 1024, 64, MAX_KILOBYTES,
							PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomBoolVariable("streamwin.enable_incremental",
							 "Lets new windows aggregate rows as they arrive.",
							 NULL, &enable_incremental, true, PGC_USERSET, 0,
							 NULL, NULL, NULL);
	DefineCustomBoolVariable(
		"streamwin.enable_kernels",
		"Lets new windows prefer kernels to aggregates' own functions.", NULL,
		&enable_kernels, true, PGC_USERSET, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("streamwin");
}

/* Loaded any other way, the library does nothing, and calls say why. */
void
_PG_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		return;

	define_settings();
	previous_request_hook = shmem_request_hook;
	shmem_request_hook = request_shared_memory;
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = start_shared_memory;

	registry_init();
	capture_init();
	capture_condition_init();
	row_source_init();
	repair_init();
	live_init();
	utility_init();
	launcher_register();
}
