// Everything that needs PTX: pairs of 16-bit floats, the tensor cores, cache hints and copies.
// Rounding is explicit, so that no tuned variant of a kernel differs in its bits.
#pragma once

#define INLINE __device__ __forceinline__

struct Half2 {
  unsigned bits;
};

INLINE Half2 operator+(Half2 a, Half2 b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));
  return a;
}
INLINE Half2 operator-(Half2 a, Half2 b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));
  return a;
}
INLINE Half2 operator*(Half2 a, Half2 b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));
  return a;
}
INLINE Half2 operator-(Half2 a) {
  asm("neg.f16x2 %0, %0;" : "+r"(a.bits));
  return a;
}
INLINE Half2 fma(Half2 a, Half2 b, Half2 c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c.bits) : "r"(a.bits), "r"(b.bits));
  return c;
}
INLINE Half2 pack_halves(float low, float high) {
  Half2 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair.bits) : "f"(high), "f"(low));
  return pair;
}
INLINE float low_float(Half2 pair) {
  float value;
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(value) : "r"(pair.bits));
  return value;
}
INLINE float high_float(Half2 pair) {
  float value;
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(value) : "r"(pair.bits));
  return value;
}
INLINE Half2 low_twice(Half2 pair) {
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l};}" : "+r"(pair.bits));
  return pair;
}
INLINE Half2 high_twice(Half2 pair) {
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h};}" : "+r"(pair.bits));
  return pair;
}

// c += a b for a warp, with a 16×8 and b 8×8 in TF32.
INLINE void mma_tf32(float (&c)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a0)), "r"(__float_as_uint(a1)), "r"(__float_as_uint(a2)),
        "r"(__float_as_uint(a3)), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}

// The same with a 16×16 and b 16×8 in FP16.
INLINE void mma_half(float (&c)[4], Half2 a0, Half2 a1, Half2 a2, Half2 a3, Half2 b0, Half2 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0.bits), "r"(a1.bits), "r"(a2.bits), "r"(a3.bits), "r"(b0.bits), "r"(b1.bits));
}

// T has 8 bytes, or a multiple of 16.
template <typename T>
union InWords {
  T value;
  uint2 small;
  uint4 words[(sizeof(T) + 8) / 16];
};
// For data that is touched once, and should leave the caches to the stencil's neighbours.
template <typename T>
INLINE T load_once(const T* address) {
  InWords<T> data;
  if constexpr (sizeof(T) == 8) data.small = __ldcs(reinterpret_cast<const uint2*>(address));
#pragma unroll
  for (int i = 0; i < int(sizeof(T) / 16); i++)
    data.words[i] = __ldcs(reinterpret_cast<const uint4*>(address) + i);
  return data.value;
}
template <typename T>
INLINE void store_once(T* address, T value) {
  const InWords<T> data{value};
  if constexpr (sizeof(T) == 8) __stcs(reinterpret_cast<uint2*>(address), data.small);
#pragma unroll
  for (int i = 0; i < int(sizeof(T) / 16); i++)
    __stcs(reinterpret_cast<uint4*>(address) + i, data.words[i]);
}

// Starts a copy of 16 bytes to shared memory, or of zeros if they are not `present`.
INLINE void start_copy(void* shared, const void* global, bool present) {
  const unsigned to = __cvta_generic_to_shared(shared), bytes = present ? 16 : 0;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(bytes)
               : "memory");
}
// Makes a group of the copies that this thread has started since the last.
INLINE void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all but this thread's latest groups.
template <int LATEST>
INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory");
}
