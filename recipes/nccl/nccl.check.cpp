// Sum a vector over all GPUs. With one GPU, NCCL only copies.
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstdio>
#include <vector>

#define TRY(call) \
  if (int status = (call)) return std::printf("%s gave %d\n", #call, status), 1

int main() {
  int gpus = 0;
  cudaError_t found = cudaGetDeviceCount(&gpus);
  if (found == cudaErrorNoDevice || found == cudaErrorInsufficientDriver) return std::puts(cudaGetErrorString(found)), 77;
  TRY(found);

  const size_t count = 1 << 20, bytes = count * sizeof(float);
  std::vector<ncclComm_t> communicators(gpus);
  std::vector<void *> inputs(gpus), outputs(gpus);
  TRY(ncclCommInitAll(communicators.data(), gpus, nullptr));
  for (int gpu = 0; gpu < gpus; gpu++) {
    std::vector<float> own(count, gpu + 1.0f);
    TRY(cudaSetDevice(gpu));
    TRY(cudaMalloc(&inputs[gpu], bytes));
    TRY(cudaMalloc(&outputs[gpu], bytes));
    TRY(cudaMemcpy(inputs[gpu], own.data(), bytes, cudaMemcpyHostToDevice));
    TRY(cudaMemset(outputs[gpu], 0, bytes));
  }
  TRY(ncclGroupStart());
  for (int gpu = 0; gpu < gpus; gpu++)
    TRY(ncclAllReduce(inputs[gpu], outputs[gpu], count, ncclFloat, ncclSum, communicators[gpu], nullptr));
  TRY(ncclGroupEnd());

  const float expected = gpus * (gpus + 1) / 2;
  for (int gpu = 0; gpu < gpus; gpu++) {
    std::vector<float> sums(count);
    TRY(cudaSetDevice(gpu));
    TRY(cudaMemcpy(sums.data(), outputs[gpu], bytes, cudaMemcpyDeviceToHost));
    for (float sum : sums)
      if (sum != expected) return std::printf("GPU %d has %g, not %g\n", gpu, sum, expected), 1;
  }
  for (ncclComm_t communicator : communicators) TRY(ncclCommDestroy(communicator));
}
