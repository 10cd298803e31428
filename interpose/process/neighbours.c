#include "interpose/process/neighbours.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/control/protocol.h"
#include "trace/record/recorder.h"

enum { MAX_ROUNDS = 4 }; /* a busy neighbour may refill its cache before the call is repeated */
enum { SILENT_SLOTS = 16 };

#define TIMEOUT_NS (3 * NS_PER_S) /* enough to unmap a whole device */
/* A neighbour that didn't answer, such as a stopped one, is asked but not waited for this long. */
#define SILENCE_NS (60 * NS_PER_S)

struct neighbour {
    uint64_t token;
    struct control_connection connection;
    struct control_reply reply;
    int error;
};

static _Atomic uint64_t own_token;
static struct {
    _Atomic uint64_t token, until_ns;
} silent[SILENT_SLOTS];

struct control_address own_address(const uint8_t gpu[GPU_UUID_BYTES])
{
    if (!own_token) {
        uint64_t none = 0, token = clock_now_ns();
        if (getrandom(&token, sizeof token, GRND_NONBLOCK) < 0)
            token ^= (uintptr_t)&token;
        atomic_compare_exchange_strong(&own_token, &none, token | 1);
    }
    struct control_address address = {
        own_token, geteuid(), control_pid_namespace(0), getpid(), {0}};
    memcpy(address.gpu, gpu, GPU_UUID_BYTES);
    return address;
}

static bool is_silent(uint64_t token)
{
    for (size_t i = 0; i < SILENT_SLOTS; i++)
        if (silent[i].token == token && clock_now_ns() < silent[i].until_ns)
            return true;
    return false;
}

static void await_answer(struct neighbour *neighbour, uint64_t deadline_ns)
{
    static atomic_uint silences;
    bool waits = !is_silent(neighbour->token);
    neighbour->error =
        control_await(neighbour->connection, waits ? deadline_ns : 0, &neighbour->reply, NULL);
    if (waits && neighbour->error == ETIMEDOUT) {
        size_t slot = silences++ % SILENT_SLOTS;
        silent[slot].until_ns = clock_now_ns() + SILENCE_NS;
        silent[slot].token = neighbour->token;
    }
}

/* Sends every request before it waits for any, so that the neighbours work side by side. */
static size_t send_requests(const uint8_t gpu[GPU_UUID_BYTES], struct neighbour **out)
{
    struct control_address *addresses;
    size_t listed = control_list(&addresses), count = 0;
    *out = listed ? calloc(listed, sizeof **out) : NULL;
    for (size_t i = 0; *out && i < listed; i++) {
        struct neighbour *next = &(*out)[count];
        next->token = addresses[i].token;
        count +=
            next->token != own_token && memcmp(addresses[i].gpu, gpu, GPU_UUID_BYTES) == 0 &&
            control_connect(&addresses[i], 0, &next->connection) == 0 &&
            control_request(next->connection, (struct control_request){.kind = CONTROL_TRIM}) == 0;
    }
    free(addresses);
    return count;
}

static void record_neighbour(int device, const struct neighbour *neighbour)
{
    recorder_put(&(struct event){
        .kind = EVENT_NEIGHBOUR,
        .t_ns = clock_now_ns(),
        .device = device,
        .addr = neighbour->connection.pid,
        .size = min_u64(neighbour->reply.trimmed.held_bytes, MAX_EVENT_BYTES),
        .block = min_u64(neighbour->reply.trimmed.cached_bytes, MAX_EVENT_BYTES),
    });
}

bool neighbours_trim(int device, const uint8_t gpu[GPU_UUID_BYTES], unsigned round)
{
    HOLD_CANCELLATION();
    struct neighbour *neighbours;
    size_t count = send_requests(gpu, &neighbours);
    uint64_t deadline_ns = clock_now_ns() + TIMEOUT_NS;
    /* One that releases nothing now may have done so just after the call failed. */
    bool repeat = count > 0 && round == 0;
    for (size_t i = 0; i < count; i++) {
        await_answer(&neighbours[i], deadline_ns);
        repeat |= !neighbours[i].error && neighbours[i].reply.trimmed.released_bytes > 0;
    }
    repeat &= round < MAX_ROUNDS;
    for (size_t i = 0; i < count && !repeat; i++)
        if (!neighbours[i].error && neighbours[i].reply.trimmed.held_bytes > 0)
            record_neighbour(device, &neighbours[i]);
    free(neighbours);
    return repeat;
}

void neighbours_atfork_child(void)
{
    own_token = 0;
}
