#include "globalnorm.h"

__global__ void add_squares(const float *shard, size_t count, float *result) {
  float sum = 0;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    sum += shard[i] * shard[i];
  }
  atomicAdd(result, sum);
}

ncclResult_t globalnorm_squared(const float *shard, size_t count, float *result, ncclComm_t comm, cudaStream_t stream) {
  cudaMemsetAsync(result, 0, sizeof(float), stream);
  add_squares<<<64, 256, 0, stream>>>(shard, count, result);
  if (cudaGetLastError() != cudaSuccess) return ncclUnhandledCudaError;
  return ncclAllReduce(result, result, 1, ncclFloat, ncclSum, comm, stream);
}
