/* cuda.h, plus the types that calls.h needs from releases after 13.0, the oldest that we build
 * with. C allows a typedef to be repeated. `make test-versions` checks them against the newest. */
#pragma once

#include <cuda.h>

typedef struct CUstreamCigCaptureParams_st CUstreamCigCaptureParams;
typedef struct CUDA_FABRIC_COPY_BATCH_OP_st CUDA_FABRIC_COPY_BATCH_OP;
typedef struct CUlogicalEndpointProp_struct CUlogicalEndpointProp;
typedef cuuint32_t CUlogicalEndpointId;

#if CUDA_VERSION < 13030
typedef unsigned CUlogicalEndpointIpcHandleType;
typedef CUresult (*CUgraphRecaptureCallback)(void *user, CUgraphNode node,
                                             const CUgraphNodeParams *before,
                                             const CUgraphNodeParams *after, unsigned status);
#endif

#if CUDA_VERSION < 13040
#define CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN ((CUmemLocationType)6)
#endif
