// The host's version of the kernels' header of this name.
// The emulator's barrier lets finished threads go, so it serves a team too.
template <int THREADS>
inline void sync_team(int) {
  __syncthreads();
}

inline void prefetch(const void*) {}

template <typename T>
inline T load_early(const T* address, bool) {
  return *address;
}

inline void pin_loads() {}
