/* A caller of NCCL that raises SIGUSR1 while it is being loaded: after it is mapped, and before its
 * GOT slots are relocated. It is built without sanitizers, whose calls would need those. */
#include <signal.h>

#include "tests/shim/swap/nccl/fake.h"

typedef void sender(CUdeviceptr from);

static int (*volatile raise_without_plt)(int) = raise;

static void send_plainly(CUdeviceptr from)
{
    ncclSend(from);
}

__attribute__((used)) static sender *choose_sender(void)
{
    raise_without_plt(SIGUSR1);
    return send_plainly;
}

static void send_chosen(CUdeviceptr from) __attribute__((ifunc("choose_sender")));

EXPORT sender *chosen_sender = send_chosen;
