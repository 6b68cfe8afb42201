// The scheduler and the arithmetic behind cuda_on_host.h.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <setjmp.h>
#include <ucontext.h>

#include <deque>

#include "cuda_on_host.h"

Coordinate threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 16;
enum Status { RUNNABLE, AT_BARRIER, IN_WARP, FINISHED };

struct Thread {
  jmp_buf resume;
  bool created;
  Status status;
  int exchanges;
  char stack[STACK_BYTES];
} threads[MOST_THREADS];

struct Copy {
  void* to;
  const void* from;  // null for zeros
  long group;
};
std::deque<Copy> copies[MOST_THREADS];
long closed_groups[MOST_THREADS];

jmp_buf scheduler;
void (*kernel_body)(const void*);
const void* kernel_arguments;
unsigned mailboxes[MOST_THREADS / 32][2][32][8];

void yield(Status status) {
  Thread& thread = threads[threadIdx.x];
  thread.status = status;
  if (!_setjmp(thread.resume)) _longjmp(scheduler, 1);
}

void thread_main() {
  for (;;) {
    kernel_body(kernel_arguments);
    yield(FINISHED);
  }
}

void give_turn(int index) {
  threadIdx.x = index;
  if (_setjmp(scheduler)) return;
  Thread& thread = threads[index];
  if (thread.created) _longjmp(thread.resume, 1);
  thread.created = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack, 0, STACK_BYTES};
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

// Runs each warp up to its next block-wide barrier. False once every thread has finished.
bool run_to_barrier(int count) {
  bool waiting = false;
  for (int first = 0; first < count; first += 32) {
    for (bool busy = true; busy;) {
      busy = false;
      for (int index = first; index < min(first + 32, count); index++) {
        Status& status = threads[index].status;
        if (status == RUNNABLE || status == IN_WARP) give_turn(index);
        busy |= status == IN_WARP;
        waiting |= status == AT_BARRIER;
      }
    }
  }
  for (int index = 0; index < count; index++)
    if (threads[index].status == AT_BARRIER) threads[index].status = RUNNABLE;
  return waiting;
}

float half_to_float(unsigned bits) { return same_bits<_Float16>((unsigned short)bits); }
unsigned to_half(double value) { return same_bits<unsigned short>((_Float16)value); }

}  // namespace

void __syncthreads() { yield(AT_BARRIER); }

const unsigned* warp_exchange(const void* words, int count) {
  auto& mailbox = mailboxes[threadIdx.x / 32][threads[threadIdx.x].exchanges++ % 2];
  memcpy(mailbox[threadIdx.x % 32], words, 4 * count);
  yield(IN_WARP);
  return mailbox[0];
}

void queue_copy(void* shared, const void* global) {
  memset(shared, 255, 16);
  copies[threadIdx.x].push_back({shared, global, closed_groups[threadIdx.x]});
}
void close_copies() { closed_groups[threadIdx.x]++; }
void finish_copies(int latest) {
  auto& queue = copies[threadIdx.x];
  for (; !queue.empty() && queue[0].group + latest < closed_groups[threadIdx.x]; queue.pop_front())
    queue[0].from ? memcpy(queue[0].to, queue[0].from, 16) : memset(queue[0].to, 0, 16);
}

void run_grid(void (*body)(const void*), const void* arguments, int blocks, int count) {
  kernel_body = body, kernel_arguments = arguments, gridDim.x = blocks, blockDim.x = count;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
    for (int index = 0; index < count; index++)
      threads[index].status = RUNNABLE, threads[index].exchanges = 0;
    while (run_to_barrier(count)) {
    }
  }
}

Half2 pack_halves(float low, float high) { return {to_half(low) | to_half(high) << 16}; }
float low_float(Half2 pair) { return half_to_float(pair.bits); }
float high_float(Half2 pair) { return half_to_float(pair.bits >> 16); }
Half2 fma(Half2 a, Half2 b, Half2 c) {
  return pack_halves(low_float(a) * low_float(b) + low_float(c),
                     high_float(a) * high_float(b) + high_float(c));
}

// The fragment layout that mma.m16n8k8 and mma.m16n8k16 share, in 32-bit words.
template <typename Product>
static void mma(float (&c)[4], const void* words, Product product) {
  const unsigned* all = warp_exchange(words, 6);
  const int group = threadIdx.x % 32 / 4, within = threadIdx.x % 4;
  for (int n = 0; n < 4; n++) {
    double sum = c[n];
    for (int k = 0; k < 8; k++)
      sum += product(all[8 * (4 * group + k % 4) + n / 2 + k / 4 * 2],
                     all[8 * (4 * (2 * within + n % 2) + k % 4) + 4 + k / 4]);
    c[n] = sum;
  }
}

void mma_tf32(float (&c)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
  const float words[6] = {a0, a1, a2, a3, b0, b1};
  mma(c, words, [](unsigned a, unsigned b) {
    return double(__uint_as_float(a & 0xffffe000)) * __uint_as_float(b & 0xffffe000);
  });
}

void mma_half(float (&c)[4], Half2 a0, Half2 a1, Half2 a2, Half2 a3, Half2 b0, Half2 b1) {
  const Half2 words[6] = {a0, a1, a2, a3, b0, b1};
  mma(c, words, [](unsigned a, unsigned b) {
    return double(half_to_float(a)) * half_to_float(b) +
           double(half_to_float(a >> 16)) * half_to_float(b >> 16);
  });
}
