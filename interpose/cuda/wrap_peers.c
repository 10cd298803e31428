/* Tracks peer access, since a free must wait for every context that can reach the block (rule
 * 1). */
#include "interpose/core/arena_backend.h"
#include "interpose/core/reclaim.h"
#include "interpose/core/state/order.h"
#include "interpose/cuda/handlers.h"
#include "interpose/swap/swap.h"

/* The thread's context gains or loses access to the memory of `peer_handle`. */
static CUresult note_peer_access(CUresult status, CUcontext peer_handle, bool enabled)
{
    CUcontext current = driver_current();
    int device = device_current();
    shim_lock();
    struct context *owner = context_of(peer_handle), *other = context_owning(current, device);
    bool *peer =
        status == CUDA_SUCCESS && owner && other ? addr_map_put(&owner->peers, other->id) : NULL;
    if (peer)
        shim_locks_merge(owner->device, other->device);
    if (peer && !enabled)
        addr_map_remove(&owner->peers, peer);
    else if (peer && owner->arena)
        status = (owner->swap ? swap_share : arena_share)(owner, other->device);
    if (peer && enabled && (owner = context_of(peer_handle)))
        order_share(owner);
    shim_unlock();
    return status;
}

CUresult hooked_enable_peer(REAL(cuCtxEnablePeerAccess) real, CUcontext peer, unsigned flags)
{
    return note_peer_access(RETRYING(SOME_DEVICE, real(peer, flags)), peer, true);
}

/* Afterwards no barrier covers this context's work on the peer's blocks, so first wait for the work
 * that deferred frees didn't. */
CUresult hooked_disable_peer(REAL(cuCtxDisablePeerAccess) real, CUcontext peer)
{
    CUcontext current = driver_current();
    int device = device_current();
    shim_lock();
    struct context *owner = context_of(peer), *other = context_owning(current, device);
    if (owner && other && other->fence && context_reaches(other, owner))
        order_wait_for_fence(other);
    shim_unlock();
    return note_peer_access(real(peer), peer, false);
}
