// The device probe's kernel, in HIP or CUDA: the runtime must find one GPU, and it must compute.
#include <stdio.h>
#include <stdlib.h>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

static void check(GPU(Error_t) error, const char *activity) {
  if (error != GPU(Success)) {
    printf("cannot %s: %s\n", activity, GPU(GetErrorString)(error));
    exit(1);
  }
}

__global__ void multiply(int *product, int a, int b) { *product = a * b; }

int main() {
  int count = 0, product = 0, *on_device = nullptr;
  check(GPU(GetDeviceCount)(&count), "count the GPUs");
  if (count != 1) {
    printf("the runtime sees %d GPUs\n", count);
    return 1;
  }
  check(GPU(Malloc)(&on_device, sizeof product), "allocate memory");
  multiply<<<1, 1>>>(on_device, 6, 7);
  check(GPU(GetLastError)(), "launch a kernel");
  check(GPU(Memcpy)(&product, on_device, sizeof product, GPU(MemcpyDeviceToHost)), "read a result");
  printf("a kernel found that 6 times 7 is %d\n", product);
  return product != 42;
}
