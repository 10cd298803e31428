#include "tests/shim/conformance/support/peer.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

CUdeviceptr churned_block(size_t size)
{
    enum { ROUNDS = 40 };
    CUdeviceptr block = 0;
    for (volatile int round = 1; round <= ROUNDS; round++) { /* volatile: one call site */
        if (block)
            OK(cuMemFree(block));
        block = device_block(round < ROUNDS ? min_u64(size, BLOCK) : size);
    }
    return block;
}

static CUresult make_call(struct peer_message *message)
{
    switch (message->call) {
    case PEER_ALLOC:
        message->addr = churned_block(message->size);
        return CUDA_SUCCESS;
    case PEER_TRY_ALLOC:
        return cuMemAlloc(&message->addr, message->size);
    case PEER_FREE:
        return cuMemFree(message->addr);
    case PEER_FILL:
        OK(cuMemsetD32(message->addr, message->word, message->size / sizeof message->word));
        return cuCtxSynchronize();
    case PEER_READ:
        return cuMemcpyDtoH(&message->word, message->addr, sizeof message->word);
    case PEER_EXPORT:
        return cuIpcGetMemHandle(&message->handle, message->addr);
    case PEER_OPEN:
        return cuIpcOpenMemHandle(&message->addr, message->handle,
                                  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    case PEER_CLOSE:
        return cuIpcCloseMemHandle(message->addr);
    default:
        return cuDevicePrimaryCtxReset(0);
    }
}

HELPER(peer_makes_calls)
{
    for (struct peer_message message; read(STDIN_FILENO, &message, sizeof message) > 0;) {
        message.status = make_call(&message);
        EXPECT_EQ(write(STDIN_FILENO, &message, sizeof message), sizeof message);
    }
}

struct peer peer_start(bool same_preload)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **variables = calloc(count + 1, sizeof *variables), **next = variables;
    for (size_t i = 0; i < count; i++)
        if (same_preload || strncmp(environ[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
            *next++ = environ[i];

    int ends[2];
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    struct peer peer = {.socket = ends[1]};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    char *arguments[] = {"conformance", "peer_makes_calls", NULL};
    if (posix_spawn(&peer.pid, "/proc/self/exe", &actions, NULL, arguments, variables) != 0)
        abort();
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);
    free(variables);
    return peer;
}

struct peer_message peer_exchange(struct peer peer, struct peer_message message)
{
    EXPECT_EQ(send(peer.socket, &message, sizeof message, MSG_NOSIGNAL), sizeof message);
    EXPECT_EQ(read(peer.socket, &message, sizeof message), sizeof message);
    return message;
}

void peer_stop(struct peer peer)
{
    int status = -1;
    close(peer.socket);
    waitpid(peer.pid, &status, 0);
    EXPECT_EQ(status, 0);
}

void peer_kill(struct peer peer)
{
    kill(peer.pid, SIGKILL);
    waitpid(peer.pid, NULL, 0);
    close(peer.socket);
}
