#pragma once

#include <nccl.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Write the sum of the squares of every rank's shard to *result. Both pointers are to GPU memory. */
ncclResult_t globalnorm_squared(const float *shard, size_t count, float *result, ncclComm_t comm, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
