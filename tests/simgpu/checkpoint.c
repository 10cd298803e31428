/* cuCheckpointProcess*, for the caller's own pid. Where NVIDIA promises nothing, this is as harsh
 * as it can be, so that a test fails if the shim relies on it. */
#include <unistd.h>

#include "base/clock.h"
#include "tests/simgpu/queue.h"

#define POLL_US 200

_Atomic CUprocessState process_state;
static pthread_cond_t unlocked = PTHREAD_COND_INITIALIZER;
static uint64_t saved_bytes[MAX_DEVICES];
static bool restore_has_failed;

void checkpoint_wait(void)
{
    while (process_state == CU_PROCESS_STATE_LOCKED ||
           process_state == CU_PROCESS_STATE_CHECKPOINTED)
        pthread_cond_wait(&unlocked, &sim_lock);
}

void checkpoint_forbid(const char *what)
{
    if (process_state == CU_PROCESS_STATE_CHECKPOINTED && !forked)
        die(what, "the process is checkpointed");
}

__attribute__((destructor)) static void check_exit(void)
{
    checkpoint_forbid("exit");
}

static bool is_zeroed(const void *arguments, size_t from, size_t size)
{
    while (arguments && from < size && ((const char *)arguments)[from] == 0)
        from++;
    return !arguments || from == size;
}

/* Unlike ENTER, goes on in a locked process. */
#define ENTER_CHECKPOINT()                                          \
    static struct call *_Atomic this_call;                          \
    TRY(call_count(&this_call, __func__));                          \
    TRY(pid == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED); \
    LOCK()

#define ENTER_IN_STATE(state, reserved_from)                         \
    ENTER_CHECKPOINT();                                              \
    REQUIRE(is_zeroed(arguments, reserved_from, sizeof *arguments)); \
    TRY(process_state == (state) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE)

static void set_state(CUprocessState state)
{
    process_state = state;
    pthread_cond_broadcast(&unlocked);
}

API(cuCheckpointProcessGetState, 12080, int pid, CUprocessState *out)
{
    ENTER_CHECKPOINT();
    REQUIRE(out);
    *out = process_state;
    return CUDA_SUCCESS;
}

/* No thread restores here; the main one stands in. */
API(cuCheckpointProcessGetRestoreThreadId, 12080, int pid, int *out)
{
    ENTER_CHECKPOINT();
    REQUIRE(out);
    *out = pid;
    return CUDA_SUCCESS;
}

API(cuCheckpointProcessLock, 12080, int pid, CUcheckpointLockArgs *arguments)
{
    ENTER_IN_STATE(CU_PROCESS_STATE_RUNNING, sizeof arguments->timeoutMs);
    uint64_t timeout_ns = arguments ? arguments->timeoutMs * NS_PER_MS : 0;
    set_state(CU_PROCESS_STATE_LOCKED);
    for (uint64_t start_ns = clock_now_ns(); !queue_is_empty();) {
        if (timeout_ns && clock_now_ns() - start_ns > timeout_ns) {
            set_state(CU_PROCESS_STATE_RUNNING);
            return CUDA_ERROR_NOT_READY;
        }
        pthread_mutex_unlock(&sim_lock);
        usleep(POLL_US);
        pthread_mutex_lock(&sim_lock);
    }
    return CUDA_SUCCESS;
}

static bool has_managed_or_shared_memory(void)
{
    static const char *const calls[] = {"cuMemAllocManaged", "cuIpcGetMemHandle",
                                        "cuIpcOpenMemHandle", "cuMemExportToShareableHandle",
                                        "cuMemImportFromShareableHandle"};
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (simgpu_calls(calls[i]) > 0)
            return true;
    return false;
}

/* The contents stay where they are, since no call can reach them. */
API(cuCheckpointProcessCheckpoint, 12080, int pid, CUcheckpointCheckpointArgs *arguments)
{
    ENTER_IN_STATE(CU_PROCESS_STATE_LOCKED, 0);
    if (has_managed_or_shared_memory()) {
        set_state(CU_PROCESS_STATE_FAILED);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    for (CUdevice device = 0; device_check(device) == CUDA_SUCCESS; device++)
        device_refund(device, saved_bytes[device] = device_used_bytes(device));
    set_state(CU_PROCESS_STATE_CHECKPOINTED);
    return CUDA_SUCCESS;
}

/* As reported of driver 580, one that runs out of memory makes every later one fail. */
API(cuCheckpointProcessRestore, 12080, int pid, CUcheckpointRestoreArgs *arguments)
{
    ENTER_IN_STATE(CU_PROCESS_STATE_CHECKPOINTED, 0);
    if (restore_has_failed)
        return CUDA_ERROR_OPERATING_SYSTEM;
    for (CUdevice device = 0; device_check(device) == CUDA_SUCCESS; device++)
        if ((restore_has_failed = device_charge(device, saved_bytes[device]) != CUDA_SUCCESS))
            return CUDA_ERROR_OUT_OF_MEMORY;
    set_state(CU_PROCESS_STATE_LOCKED);
    return CUDA_SUCCESS;
}

API(cuCheckpointProcessUnlock, 12080, int pid, CUcheckpointUnlockArgs *arguments)
{
    ENTER_IN_STATE(CU_PROCESS_STATE_LOCKED, 0);
    set_state(CU_PROCESS_STATE_RUNNING);
    return CUDA_SUCCESS;
}
