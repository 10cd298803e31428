// Holds memory that an inlined C++ method allocated.
#include "interpose/mempool.h"
#include "tests/shim/origin/device.h"

namespace solver
{
struct Grid {
    CUdeviceptr cells;

    __attribute__((always_inline)) void resize(size_t bytes)
    {
        must_succeed(cuMemAlloc(&cells, bytes)); // the allocation
    }
};

NOINLINE void refine(Grid &grid)
{
    mempool::scope scope("refine");
    grid.resize(8 << 20); // the inlined call
}
} // namespace solver

int main()
{
    solver::Grid grid;
    use_device();
    solver::refine(grid); // the call
}
