// usage: planted_bug none|overflow|use-after-free
// Makes one write that is wrong in that way, where a pool would make it harmless.
#include <string>

constexpr size_t BYTES = 5000; // in no pool a whole size class

__global__ void write_to(char *address)
{
    *address = 1;
}

int main(int argc, char **argv)
{
    std::string bug = argc > 1 ? argv[1] : "none";
    char *block;

    // A pool rounds and keeps the sizes that come back.
    for (int i = 0; i < 4; i++) {
        cudaMalloc(&block, BYTES);
        cudaFree(block);
    }

    cudaMalloc(&block, BYTES);
    if (bug == "use-after-free")
        cudaFree(block);
    write_to<<<1, 1>>>(bug == "overflow" ? block + BYTES : block);
    return cudaDeviceSynchronize() != cudaSuccess;
}
