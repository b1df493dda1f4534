// Tests arithmetic that a 32-bit CPU does in register pairs or library calls.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

// `volatile` keeps the compiler from computing the answers at compile time.
static volatile uint64_t large = 0x0123456789abcdef;
static volatile int32_t small = -1000;

static int64_t add(int count, ...) {
  va_list terms;
  int64_t sum = 0;
  va_start(terms, count);
  while (count--)
    sum += va_arg(terms, int64_t);
  va_end(terms);
  return sum;
}

int main(void) {
  printf("%" PRIu64 " %" PRIu64 "\n", large / 1000003, large % 1000003);
  printf("%" PRIx64 " %" PRIx64 "\n", large * large, large >> 36);
  printf("%" PRId32 " %" PRId32 "\n", small / 7, small % 7);
  printf("%" PRId64 "\n", add(2, (int64_t)large, (int64_t)small));
}
