// The PTX for teams, which are some warps of a thread block that work apart from the others, and
// for the loads that they start ahead of time. It includes nothing, so the emulator can replace it.
#pragma once

// A barrier for one of at most 15 teams.
template <int THREADS>
__device__ void sync_team(int team) {
  asm volatile("bar.sync %0, %1;" : : "r"(team + 1), "n"(THREADS) : "memory");
}

// Starts to bring the 32 bytes around an address into the L2 cache.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// 16 bytes. The compiler would move a plain load down to its use. The caches first give up what
// has had its last use.
template <typename T>
__device__ T load_early(const T* address, bool last_use) {
  union {
    T value;
    float words[4];
  } data;
  float (&w)[4] = data.words;
  if (last_use) {
    asm volatile("ld.global.cs.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(w[0]), "=f"(w[1]), "=f"(w[2]), "=f"(w[3])
                 : "l"(address));
  } else {
    asm volatile("ld.global.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(w[0]), "=f"(w[1]), "=f"(w[2]), "=f"(w[3])
                 : "l"(address));
  }
  return data.value;
}

// For a whole warp: keeps the assembler, too, from moving loads down.
__device__ inline void pin_loads() { asm volatile("bar.warp.sync 0xffffffff;" : : : "memory"); }
