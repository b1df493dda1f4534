// Tests unwinding, destructors and virtual calls.
#include <cstdio>

namespace {

struct Fault {
  virtual ~Fault() = default;
  virtual const char *name() const { return "a fault"; }
};

struct Overflow : Fault {
  const char *name() const override { return "an overflow"; }
};

struct Frame {
  int depth;
  ~Frame() { std::printf("leaving %d\n", depth); }
};

void descend(int depth) {
  const Frame frame{depth};
  if (frame.depth == 2)
    throw Overflow();
  descend(depth + 1);
}

} // namespace

int main() {
  try {
    descend(0);
  } catch (const Fault &fault) {
    std::printf("caught %s\n", fault.name());
  }
}
