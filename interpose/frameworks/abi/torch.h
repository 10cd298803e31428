/* Every symbol and layout of PyTorch that the shim relies on. `make test-versions` checks them
 * against the real wheels, and compiles this file as C++ beside their headers.
 *
 * A mangled name spells out the parameters, so a PyTorch that changes them never calls our hook;
 * TORCH_EXPECTED then says what is lost. Return types and layouts are in no name, so they are used
 * only with the releases in TORCH_RELEASES. Declarations only: any thread may use them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Functions that the shim defines too, so that PyTorch calls ours first. */
#define TORCH_REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define TORCH_REPORT_FAILURE "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
#define TORCH_COUNT_DEVICES "_ZN3c104cuda28device_count_ensure_non_zeroEv"
#define TORCH_ENGINE "_ZN5torch8autograd6Engine"
#define TORCH_EXECUTE_UNTIL_2_15 \
    TORCH_ENGINE "7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"
#define TORCH_EXECUTE TORCH_EXECUTE_UNTIL_2_15 "b"
#define TORCH_EMPTY_OF_TYPE "_ZN2at6detail10empty_cudaEN3c108ArrayRefIlEENS1_10ScalarTypeE"
#define TORCH_EMPTY TORCH_EMPTY_OF_TYPE "St8optionalINS1_6DeviceEES5_INS1_12MemoryFormatEE"
#define TORCH_EMPTY_2_1 TORCH_EMPTY_OF_TYPE "NS1_8optionalINS1_6DeviceEEENS5_INS1_12MemoryFormatEEE"
#define TORCH_CONTIGUOUS_BYTES "_ZN2at6detail30computeStorageNbytesContiguousEN3c108ArrayRefIlEEmm"
#define TORCH_STRIDED_BYTES "_ZN2at6detail20computeStorageNbytesEN3c108ArrayRefIlEES3_mm"
#define TORCH_STRIDED_OF_TYPE \
    "_ZN2at6detail18empty_strided_cudaEN3c108ArrayRefIlEES3_NS1_10ScalarTypeE"
#define TORCH_EMPTY_STRIDED TORCH_STRIDED_OF_TYPE "St8optionalINS1_6DeviceEE"
#define TORCH_EMPTY_STRIDED_2_1 TORCH_STRIDED_OF_TYPE "NS1_8optionalINS1_6DeviceEEE"
#define TORCH_TRACING_STATE "_ZN5torch3jit6tracer15getTracingStateEv"
#define TORCH_SET_GRAD_MODE "_ZN3c108GradMode11set_enabledEb"
#define TORCH_NEXT_SEQUENCE_NUMBER "_ZN2at15sequence_number17get_and_incrementEv"
#define TORCH_RUN_NODE                                                                  \
    TORCH_ENGINE "17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_" \
                 "11InputBufferERKS2_INS0_10ReadyQueueEE"

/* What the shim looks up. */
#define TORCH_THREAD_ID "_ZN2at14RecordFunction15currentThreadIdEv"
#define TORCH_NODE_IS_SHARED "_ZTISt23enable_shared_from_thisIN5torch8autograd4NodeEE"
#define TORCH_ALLOCATORS "_ZN3c104cuda20CUDACachingAllocator"
#define TORCH_ALLOCATOR_VARIABLE TORCH_ALLOCATORS "9allocatorE"
#define TORCH_CURRENT_STREAM "_ZN3c104cuda20getCurrentCUDAStreamEa"
#define TORCH_STREAM_HANDLE "_ZNK3c104cuda10CUDAStream6streamEv"
#define TORCH_VERSION_FUNCTION "aoti_torch_abi_version" /* in libtorch_cpu, from 2.7 */
#define TORCH_VERSION_OF(major, minor) ((uint64_t)(major) << 56 | (uint64_t)(minor) << 48)

/* The virtual methods of NativeCachingAllocator that the shim overrides: X(method, mangled name
 * after the class). A method has a row for each form that it has had. */
#define TORCH_NATIVE_CLASS "3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator"
#define TORCH_NATIVE "_ZN" TORCH_NATIVE_CLASS
#define TORCH_NATIVE_CONST "_ZNK" TORCH_NATIVE_CLASS
#define TORCH_BEGIN_POOL "19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE"
#define TORCH_BEGIN_POOL_UNTIL_2_2 "25beginAllocateStreamToPoolEiP11CUstream_stSt4pairIyyE"
#define TORCH_END_POOL "17endAllocateToPoolEaSt4pairIyyE"
#define TORCH_END_POOL_UNTIL_2_2 "23endAllocateStreamToPoolEiP11CUstream_st"
#define TORCH_METHODS(X)                                               \
    X(BEGIN_POOL, TORCH_BEGIN_POOL)                                    \
    X(BEGIN_POOL, TORCH_BEGIN_POOL_UNTIL_2_2)                          \
    X(END_POOL, TORCH_END_POOL)                                        \
    X(END_POOL, TORCH_END_POOL_UNTIL_2_2)                              \
    X(ALLOCATE, "8allocateEm")                                         \
    X(RECORD_STREAM, "12recordStreamERKNS_7DataPtrENS0_10CUDAStreamE") \
    X(EMPTY_POOL, "10emptyCacheESt4pairIyyE")                          \
    X(EMPTY_CACHE, "10emptyCacheEv") /* until 2.7 */                   \
    X(GET_STATS, "14getDeviceStatsEa")                                 \
    X(RESET_PEAKS, "14resetPeakStatsEa")                               \
    X(RESET_SUMS, "21resetAccumulatedStatsEa")                         \
    X(SET_FRACTION, "17setMemoryFractionEda")                          \
    X(SHARE, "14shareIpcHandleEPv")                                    \
    X(COPY, "11memcpyAsyncEPviPKvimP11CUstream_stb")                   \
    X(NAME_AS_CXX11_STRING,                                            \
      "4nameB5cxx11Ev") /* not overridden: tells which std::string is in use */

/* The releases whose allocator may be replaced: X(first minor, last minor, signature, the size of
 * what DeviceStats has after `reserved_bytes`). libc10_cuda.so doesn't state its version, so it is
 * known by a hash of the names of its allocator's virtual methods. A refusal prints that hash. */
#define TORCH_RELEASES(X)                               \
    X(5, 5, 0x12f209f1be72ece7, 0)                      \
    X(6, 7, 0x5298869e0f82cd67, 0)                      \
    X(8, 9, 0x93a1d574b784536f, 0)                      \
    X(10, 11, 0xdc6fdb0b4611ec16, 0)                    \
    X(12, 12, 0x7675cd01381429fd, 0)                    \
    X(13, 13, 0x3ac2b26cfefad488, TORCH_HASH_MAP_BYTES) \
    X(14, 15, 0x5e2118cd931a5938, TORCH_HASH_MAP_BYTES) \
    X(16, 16, 0x5208c0cfa3ea5ab0, TORCH_HASH_MAP_BYTES)

#define TORCH_CHECKED_RELEASES "2.5 to 2.16"
enum { TORCH_NEWEST_MINOR = 16 };
enum { TORCH_HASH_MAP_BYTES = 32 }; /* reserved_bytes_by_private_pools */

/* The variables that configure the allocator. The first wins; the second is read from 2.10. */
#define TORCH_CUDA_ALLOC_CONF "PYTORCH_CUDA_ALLOC_CONF"
#define TORCH_ALLOC_CONF "PYTORCH_ALLOC_CONF"
#define TORCH_ALLOC_CONF_SINCE TORCH_VERSION_OF(2, 10)
#define TORCH_NO_CACHING "PYTORCH_NO_CUDA_MEMORY_CACHING"

/* c10::Device, in the register that carries it. */
union torch_device {
    struct {
        int8_t type, index;
    };
    uint64_t word;
};
enum { TORCH_DEVICE_CUDA = 1, TORCH_CURRENT_DEVICE = -1, TORCH_SCALAR_BYTE = 0 };

/* The names of c10::ScalarType's values, from 0. Releases only add to the end. */
#define TORCH_DTYPES                                                                            \
    "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex32",   \
        "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16", "quint4x2", \
        "quint2x4", "bits1x8", "bits2x4", "bits4x2", "bits8", "bits16", "float8_e5m2",          \
        "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz", "uint16", "uint32", "uint64",    \
        "uint1", "uint2", "uint3", "uint4", "uint5", "uint6", "uint7", "int1", "int2", "int3",  \
        "int4", "int5", "int6", "int7", "float8_e8m0fnu", "float4_e2m1fn_x2"

/* The first fields of torch::autograd::Node. They follow its base class: enable_shared_from_this,
 * if the library has TORCH_NODE_IS_SHARED, and else intrusive_ptr_target. */
struct torch_node_fields {
    uint64_t sequence_number, topological_number, has_parent, thread;
};
enum { TORCH_SHARED_NODE_FIELDS = 24, TORCH_NODE_FIELDS = 16 };
#define TORCH_NO_SEQUENCE_NUMBER UINT64_MAX

/* c10::DataPtr, with libstdc++'s unique_ptr in the middle. */
struct torch_data_ptr {
    void *data;
    void (*deleter)(void *context);
    void *context;
    union torch_device device;
};

/* A c10::TensorImpl and a c10::StorageImpl begin with the header of an intrusive_ptr_target, whose
 * reference count follows its vtable. Next a tensor has the address of its storage, and a storage
 * has this. interpose/holders/tensors.c checks that against a live tensor. */
enum { TORCH_HEADER_BYTES = 16, TORCH_OLD_HEADER_BYTES = 24 };
struct torch_storage {
    struct torch_data_ptr data;
    uint64_t bytes;
};

/* In Python, an autograd node's properties with this prefix give its SavedVariables, each of which
 * begins with its tensor. */
#define TORCH_RAW_SAVED "_raw_saved_"
#define TORCH_SAVED_TENSOR_TYPE "torch._C._autograd.SavedTensor"

/* c10::cuda::CUDAStream. */
struct torch_stream {
    union torch_device device;
    int64_t id;
};
enum { TORCH_DEFAULT_STREAM_ID = 0 };

/* c10::IntArrayRef. */
struct torch_sizes {
    const int64_t *data;
    size_t count;
};

/* c10::MempoolId_t; all zero for the default pool. */
struct torch_pool_id {
    uint64_t first, second;
};

/* What Engine::execute returns: a std::vector. */
struct torch_tensor_list {
    void *begin, *end, *capacity_end;
};

/* ShareableHandle. Its std::string is built by libstdc++, in the ABI that the wheel uses. */
struct torch_shareable_handle {
    int64_t offset;
    void *string; /* where it begins */
};
#define CXX11_STRING_CONSTRUCTOR "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEC1EPKcmRKS3_"
#define CXX98_STRING_CONSTRUCTOR "_ZNSsC1EPKcmRKSaIcE"

/* c10::CachingAllocator::Stat. */
struct torch_stat {
    int64_t current, peak, added, removed;
};

enum torch_size_group { ALL_SIZES, SMALL_SIZES, LARGE_SIZES, SIZE_GROUPS };
enum { TORCH_SMALL_TENSOR_BYTES = 1 << 20 }; /* the largest in SMALL_SIZES */
enum { TORCH_BLOCK_UNIT_BYTES = 512 };

/* DeviceStats begins with these, each a struct torch_stat for every size group. */
enum torch_figure {
    ALLOCATED_COUNT,
    SEGMENT_COUNT,
    ACTIVE_COUNT,
    INACTIVE_COUNT,
    ALLOCATED_BYTES,
    RESERVED_BYTES,
    ACTIVE_BYTES,
    INACTIVE_BYTES,
    REQUESTED_BYTES,
    TORCH_FIGURES
};

#define TORCH_FIGURE_OFFSET(figure, gap_bytes) \
    ((figure) * sizeof(struct torch_stat[SIZE_GROUPS]) + ((figure) > RESERVED_BYTES) * (gap_bytes))

/* Functions that are recognised in a stack: X(start of the mangled name, role, owner). The roles
 * are described in interpose/stacks/roles.h. */
#define TORCH_SEGMENTS TORCH_ALLOCATORS "6Native22DeviceCachingAllocator"
#define TORCH_BLAS_WORKSPACE "_ZN2at4cuda25allocateCUDABlasWorkspace"
#define TORCH_BLAS_WORKSPACE_UNTIL_2_14 "_ZN2at4cuda15getNewWorkspace"
#define TORCH_CONVOLUTION "_ZN2at6native13run_conv_plan"
#define TORCH_CUDNN_SEARCH "_ZN2at6native25generate_and_filter_plans"
#define TORCH_OLD_CUDNN_SEARCH "_ZN2at6native16algorithm_search"
#define TORCH_AUTOCAST "_ZN2at8autocast11cached_cast"
#define TORCH_RNN "_ZN2at6native10_cudnn_rnnE"
#define TORCH_FFT "_ZN2at6native12_GLOBAL__N_19_exec_fftE"
#define TORCH_FFT_UNTIL_2_9 "_ZN2at6native12_GLOBAL__N_1L9_exec_fftE"
#define TORCH_ROLES(X)                                                       \
    X(TORCH_SEGMENTS, ROLE_SEGMENT, OWNER_TORCH)                             \
    X(TORCH_ALLOCATORS "15CudaMallocAsync", ROLE_UNCACHED, OWNER_TORCH)      \
    /* These call the driver themselves only when the cache is off. */       \
    X(TORCH_NATIVE "8allocateE", ROLE_UNCACHED, OWNER_TORCH)                 \
    X(TORCH_NATIVE_CONST "8allocateE", ROLE_UNCACHED, OWNER_TORCH)           \
    X(TORCH_NATIVE "9raw_allocE", ROLE_UNCACHED, OWNER_TORCH)                \
    X(TORCH_NATIVE "21raw_alloc_with_streamE", ROLE_UNCACHED, OWNER_TORCH)   \
    /* torch.distributed's own buffers, such as symmetric memory. */         \
    X("_ZN4c10d", ROLE_UNCACHED, OWNER_TORCH)                                \
    X(TORCH_BLAS_WORKSPACE, ROLE_WORKSPACE, OWNER_BLAS)                      \
    X(TORCH_BLAS_WORKSPACE_UNTIL_2_14, ROLE_WORKSPACE, OWNER_BLAS)           \
    X("_ZN2at4cuda21setWorkspaceForHandle", ROLE_WORKSPACE, OWNER_BLAS)      \
    X("_ZN2at4cuda22getCUDABlasLtWorkspace", ROLE_WORKSPACE, OWNER_BLAS)     \
    X("_ZN2at4cuda24getCurrentCUDABlasHandle", ROLE_WORKSPACE, OWNER_BLAS)   \
    X("_ZN2at4cuda25getNewCUDABlasLtWorkspace", ROLE_WORKSPACE, OWNER_BLAS)  \
    X("_ZN2at4cuda4blas", ROLE_WORKSPACE, OWNER_BLAS)                        \
    X(TORCH_CONVOLUTION, ROLE_WORKSPACE, OWNER_DNN)                          \
    X("_ZN2at6native19run_conv_plan_fused", ROLE_WORKSPACE, OWNER_DNN)       \
    X(TORCH_CUDNN_SEARCH, ROLE_WORKSPACE, OWNER_DNN)                         \
    X(TORCH_OLD_CUDNN_SEARCH, ROLE_WORKSPACE, OWNER_DNN)                     \
    X("_ZN2at6native19run_cudnn_SDP_", ROLE_WORKSPACE, OWNER_DNN)            \
    X("_ZN2at6native32run_cudnn_SDP_", ROLE_WORKSPACE, OWNER_DNN)            \
    X(TORCH_AUTOCAST, ROLE_FRAMEWORK, OWNER_TORCH)                           \
    X(TORCH_FFT, ROLE_OPERATOR, OWNER_FFT)                                   \
    X(TORCH_FFT_UNTIL_2_9, ROLE_OPERATOR, OWNER_FFT)                         \
    X(TORCH_RNN, ROLE_OPERATOR, OWNER_DNN)                                   \
    X("_ZN2at6native19_cudnn_rnn_backwardE", ROLE_OPERATOR, OWNER_DNN)       \
    X("_ZN2at6native25_cudnn_init_dropout_stateE", ROLE_OPERATOR, OWNER_DNN) \
    X("_ZN2at6native16cudnn_batch_normE", ROLE_OPERATOR, OWNER_DNN)          \
    X("_ZN2at6native20cudnn_batch_norm_outE", ROLE_OPERATOR, OWNER_DNN)      \
    X("_ZN2at6native25cudnn_batch_norm_backwardE", ROLE_OPERATOR, OWNER_DNN) \
    X("_ZN2at6native15_cudnn_ctc_lossE", ROLE_OPERATOR, OWNER_DNN)           \
    X("_ZN2at6native22_cudnn_ctc_loss_tensorE", ROLE_OPERATOR, OWNER_DNN)    \
    X("_ZN5ideep", ROLE_LIBRARY, OWNER_ONEDNN) /* makes oneDNN's buffers */  \
    X(TORCH_ENGINE "17evaluate_function", ROLE_BACKWARD, OWNER_TORCH)        \
    X(TORCH_ENGINE "11thread_init", ROLE_AUTOGRAD_THREAD, OWNER_TORCH)

/* Those of them that get a frame in the Python stack, for trace/ledger/mechanism.h: X(start, node).
 */
#define TORCH_NAMED_FRAMES(X)                \
    X(TORCH_AUTOCAST, NODE_AUTOCAST)         \
    X(TORCH_CUDNN_SEARCH, NODE_CUDNN_SEARCH) \
    X(TORCH_OLD_CUDNN_SEARCH, NODE_CUDNN_SEARCH)

/* An autograd node's method is torch::autograd::[generated::]NAME::apply. */
#define TORCH_NODE_NAMESPACE "_ZN5torch8autograd"
#define TORCH_NODE_GENERATED "9generated"
#define TORCH_NODE_METHOD "5applyEO"

/* What each library must define or call: X(start of its file name, what is lost otherwise, the
 * starts of mangled names of which it needs one). A name that ends with a NUL must match whole. */
#define TORCH_EXPECTED(X)                                                                          \
    X("libc10_cuda", "PyTorch's tensors", TORCH_REPORT_USAGE "\0")                                 \
    X("libc10_cuda", "the tensor that runs out of memory", TORCH_REPORT_FAILURE "\0")              \
    X("libc10_cuda", "which segments a pluggable allocator makes", TORCH_SEGMENTS)                 \
    X("libc10_cuda", "when PyTorch's allocator starts", TORCH_COUNT_DEVICES "\0")                  \
    X("libc10_cuda", "where a graph pool or MemPool begins", TORCH_NATIVE TORCH_BEGIN_POOL "\0",   \
      TORCH_NATIVE TORCH_BEGIN_POOL_UNTIL_2_2 "\0")                                                \
    X("libc10_cuda", "where it ends", TORCH_NATIVE TORCH_END_POOL "\0",                            \
      TORCH_NATIVE TORCH_END_POOL_UNTIL_2_2 "\0")                                                  \
    X("libtorch_cuda.", "cuBLAS's workspaces", TORCH_BLAS_WORKSPACE,                               \
      TORCH_BLAS_WORKSPACE_UNTIL_2_14)                                                             \
    X("libtorch_cuda.", "the workspaces of convolutions", TORCH_CONVOLUTION)                       \
    X("libtorch_cuda.", "the workspaces of RNNs", TORCH_RNN)                                       \
    X("libtorch_cuda.", "cuFFT's workspaces", TORCH_FFT, TORCH_FFT_UNTIL_2_9)                      \
    X("libtorch_cuda.", "which tensors are workspaces", TORCH_EMPTY "\0", TORCH_EMPTY_2_1 "\0")    \
    X("libtorch_cpu", "the line that calls backward()", TORCH_EXECUTE "\0",                        \
      TORCH_EXECUTE_UNTIL_2_15 "\0")                                                               \
    X("libtorch_cpu", "which tensors the backward pass makes", TORCH_ENGINE "17evaluate_function") \
    X("libtorch_cuda.", "cuDNN's algorithm search", TORCH_CUDNN_SEARCH)                            \
    X("libtorch_cpu", "autocast's casts", TORCH_AUTOCAST)                                          \
    X("libtorch_cpu", "shapes, and the sizes of pinned tensors", TORCH_CONTIGUOUS_BYTES "\0")      \
    X("libtorch_cpu", "the shapes and sizes of copies", TORCH_STRIDED_BYTES "\0")                  \
    X("libtorch_cuda.", "the dtypes of strided tensors", TORCH_EMPTY_STRIDED "\0",                 \
      TORCH_EMPTY_STRIDED_2_1 "\0")                                                                \
    X("libtorch_cpu", "nn.Modules", TORCH_TRACING_STATE "\0")                                      \
    X("libtorch_cpu", "the nn.Modules of parameters and compiled code", TORCH_SET_GRAD_MODE "\0")  \
    X("libtorch_cpu", "the nn.Modules of autograd nodes", TORCH_NEXT_SEQUENCE_NUMBER "\0")         \
    X("libtorch_cpu", "the nn.Modules of gradients", TORCH_RUN_NODE "\0")                          \
    X("libtorch_cpu", "autograd's threads", TORCH_ENGINE "11thread_init")                          \
    X("libtorch_cpu", "the names of autograd nodes",                                               \
      TORCH_NODE_NAMESPACE TORCH_NODE_GENERATED "12MulBackward0" TORCH_NODE_METHOD)
