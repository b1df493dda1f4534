// Tests floating-point arguments, alone and in structs, and the maths library.
#include <math.h>
#include <stdio.h>

struct point {
  float x, y;
};

// `volatile` keeps the compiler from computing the answers at compile time.
static volatile float three = 3;

static struct point scale(struct point point, double factor) {
  return (struct point){point.x * factor, point.y * factor};
}

int main(void) {
  const struct point far = scale((struct point){three, three + 1}, 2.5);
  printf("%.1f %.1f %.1f\n", far.x, far.y, hypot(far.x, far.y));
  printf("%.6f %lld\n", sqrt(three), (long long)(three * -1e12));
}
