// Rounds 16-bit matrices to 8 bits, in the same layout.
// Constants: PERIOD (in rows of GROUP quads; the first row of each keeps its lowest bits, or 0).
#include "spin.cuh"

struct Args {
  ByteQuad* out;
  int* overflow;
  const HalfQuad* source;
  Index count;
  double scale;
};

KERNEL to_bytes(ARGS Args args) {
  const Index index = thread_index();
  if (index >= args.count) return;
  const HalfQuad stored = args.source[index];
  Quad<float> quad;
  expand(stored, quad);
  unsigned bits = 0;
  UNROLL for (int i = 0; i < 4; i++) {
    const float value = float(args.scale) * (i % 2 ? quad.z[i / 2].im : quad.z[i / 2].re);
    if (!(value >= -127 && value <= 127)) {
      *args.overflow = 1;
      return;
    }
    unsigned byte = value + (BYTE_ZERO + 0.5f);
    if (i == 0 && PERIOD && index / GROUP % max(PERIOD, 1) == 0) {
      const unsigned bit = stored.z[0].bits & 1;
      byte = 2 * unsigned((value + (BYTE_ZERO + 1 - bit)) / 2) + bit;
    }
    bits |= min(byte, 255u) << 8 * i;
  }
  args.out[index] = {bits};
}
