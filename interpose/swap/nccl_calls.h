/* NCCL's exports up to release 2.32, by whether they are given device memory. A program that uses
 * any other swaps only on demand. tests/versions/test_nccl.py checks both lists against NCCL. */
#pragma once

/* clang-format off */

/* Every device address that these take is among their first two arguments. */
#define NCCL_BUFFER_CALLS(X)                                                                       \
    X(ncclAllGather) X(ncclAllGatherConfig) X(ncclAllReduce) X(ncclAllReduceConfig)                \
    X(ncclAlltoAll) X(ncclAlltoAllConfig) X(ncclBcast) X(ncclBroadcast) X(ncclBroadcastConfig)     \
    X(ncclGather) X(ncclGatherConfig) X(ncclReduce) X(ncclReduceConfig) X(ncclReduceScatter)       \
    X(ncclReduceScatterConfig) X(ncclScatter) X(ncclScatterConfig)                                 \
    X(ncclSend) X(ncclRecv) X(ncclPutSignal)                                                       \
    X(ncclCommRegister) X(ncclCommWindowRegister) X(ncclRedOpCreatePreMulSum)

/* These take none. Some give access to a window, whose memory was seen when it was registered. */
#define NCCL_OTHER_CALLS(X)                                                                        \
    X(ncclCommAbort) X(ncclCommCount) X(ncclCommCuDevice) X(ncclCommDeregister) X(ncclCommDestroy) \
    X(ncclCommFinalize) X(ncclCommGetAsyncError) X(ncclCommGetUniqueId) X(ncclCommGrow)            \
    X(ncclCommInitAll) X(ncclCommInitRank) X(ncclCommInitRankConfig) X(ncclCommInitRankScalable)   \
    X(ncclCommMemStats) X(ncclCommQueryProperties) X(ncclCommResume) X(ncclCommRevoke)             \
    X(ncclCommShrink) X(ncclCommSplit) X(ncclCommSuspend) X(ncclCommUserRank)                      \
    X(ncclCommWindowDeregister) X(ncclDevCommCreate) X(ncclDevCommDestroy)                         \
    X(ncclGetCftDeviceLeInfo) X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetLsaDevicePointer) \
    X(ncclGetLsaMultimemDevicePointer) X(ncclGetMultimemDeviceLeInfo)                              \
    X(ncclGetMultimemDevicePointer) X(ncclGetPeerDeviceLeInfo) X(ncclGetPeerDevicePointer)         \
    X(ncclGetUniqueId) X(ncclGetVersion) X(ncclGinBarrierCreateRequirement)                        \
    X(ncclGinInboxA2ACreateRequirement) X(ncclGinOutboxCreateRequirement) X(ncclGroupEnd)          \
    X(ncclGroupSimulateEnd) X(ncclGroupStart) X(ncclLLA2ACalcSlots) X(ncclLLA2ACreateRequirement)  \
    X(ncclLsaBarrierCreateRequirement) X(ncclMemAlloc) X(ncclMemFree) X(ncclParamBind)             \
    X(ncclParamDumpAll) X(ncclParamGet) X(ncclParamGetAllParameterKeys) X(ncclParamGetI16)         \
    X(ncclParamGetI32) X(ncclParamGetI64) X(ncclParamGetI8) X(ncclParamGetParameter)               \
    X(ncclParamGetStr) X(ncclParamGetU16) X(ncclParamGetU32) X(ncclParamGetU64) X(ncclParamGetU8)  \
    X(ncclRedOpDestroy) X(ncclResetDebugInit) X(ncclResetDebugInitInternal) X(ncclSetEncryption)   \
    X(ncclSignal) X(ncclTeamCft) X(ncclTeamCftMultimem) X(ncclTeamLsa) X(ncclTeamRail)             \
    X(ncclTeamRankToLsa) X(ncclTeamRankToWorld) X(ncclTeamWorld) X(ncclWaitSignal)                 \
    X(ncclWinGetUserPtr)

/* clang-format on */
