// Enough of CUDA for g++ to run the kernels, with host versions of everything in intrinsics.cuh.
// The threads of a block are coroutines that take turns at each barrier or warp instruction.
#pragma once
#include <math.h>
#include <string.h>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define INLINE inline

struct Coordinate {
  unsigned x;
};
extern Coordinate threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
// Every thread of the warp posts `count` words; the result is (lane, 8), valid until the next call.
const unsigned* warp_exchange(const void* words, int count);
void run_grid(void (*body)(const void*), const void* arguments, int blocks, int threads);

template <typename To, typename From>
inline To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned out = 0;
  for (int i = 0; i < 4; i++) out |= (bytes >> 8 * (choices >> 4 * i & 7) & 255) << 8 * i;
  return out;
}
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }

inline void __syncwarp() { warp_exchange(&threadIdx, 0); }
template <typename T>
inline T __shfl_sync(unsigned, T value, int lane) {
  return same_bits<T>(warp_exchange(&value, 1)[8 * lane]);
}
template <typename T>
inline T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ distance);
}

struct Half2 {
  unsigned bits;
};
Half2 pack_halves(float low, float high);
float low_float(Half2 pair);
float high_float(Half2 pair);
Half2 fma(Half2 a, Half2 b, Half2 c);
inline Half2 operator-(Half2 a) { return {a.bits ^ 0x80008000}; }
inline Half2 operator+(Half2 a, Half2 b) { return fma(a, Half2{0x3c003c00}, b); }
inline Half2 operator-(Half2 a, Half2 b) { return a + -b; }
inline Half2 operator*(Half2 a, Half2 b) { return fma(a, b, Half2{0}); }
inline Half2 low_twice(Half2 pair) { return {(pair.bits & 0xffff) * 0x10001}; }
inline Half2 high_twice(Half2 pair) { return {(pair.bits >> 16) * 0x10001}; }

void mma_tf32(float (&c)[4], float a0, float a1, float a2, float a3, float b0, float b1);

void mma_half(float (&c)[4], Half2 a0, Half2 a1, Half2 a2, Half2 a3, Half2 b0, Half2 b1);

template <typename T>
inline T load_once(const T* address) {
  return *address;
}
template <typename T>
inline void store_once(T* address, T value) {
  *address = value;
}

// A copy spoils its target at once and arrives as late as it may, which shows a missing wait.
void queue_copy(void* shared, const void* global);
void close_copies();
void finish_copies(int latest);
inline void start_copy(void* shared, const void* global, bool present) {
  queue_copy(shared, present ? global : nullptr);
}
template <int LATEST>
inline void await_copies() {
  finish_copies(LATEST);
}

template <typename Args>
inline int launch_kernel(void (*kernel)(Args), const void* packed, int size, int blocks,
                         int threads) {
  if (size != sizeof(Args)) return 1;
  struct Call {
    void (*kernel)(Args);
    Args args;
  } call{kernel};
  memcpy(&call.args, packed, size);
  auto body = [](const void* data) {
    auto call = static_cast<const Call*>(data);
    call->kernel(call->args);
  };
  run_grid(body, &call, blocks, threads);
  return 0;
}
