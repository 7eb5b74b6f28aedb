#include <nccl.h>
#include <stdio.h>

int main(void) {
  int version;
  if (ncclGetVersion(&version) != ncclSuccess) return 1;
  printf("NCCL %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
  return 0;
}
