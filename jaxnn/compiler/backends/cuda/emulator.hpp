// CUDA's execution model on the host. Each thread of a run is a real thread, with real barriers.
// GROUP_SIZE, SHARED_WORDS and ARGUMENT_COUNT are defined first, and the kernel follows.

#include <math.h>
#include <pthread.h>
#include <string.h>

#include <thread>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define DECLARE_SHARED(name, word_count) u32* const name = emulator::group->shared.data()

namespace emulator {

constexpr int WARP_WIDTH = GROUP_SIZE < 32 ? GROUP_SIZE : 32;
constexpr int WARP_COUNT = GROUP_SIZE / WARP_WIDTH;
constexpr int RUNS_PER_BLOCK = 32 / WARP_WIDTH;

struct Barrier {
  pthread_barrier_t handle;
  explicit Barrier(int count = WARP_WIDTH) { pthread_barrier_init(&handle, nullptr, count); }
  ~Barrier() { pthread_barrier_destroy(&handle); }
  void wait() { GROUP_SIZE > 1 && pthread_barrier_wait(&handle); }
};

// What the threads of a run share. Uninitialized memory holds NaN, so that a read of it shows.
struct Group {
  std::vector<unsigned> shared = std::vector(SHARED_WORDS * RUNS_PER_BLOCK + 2 * WARP_COUNT, ~0u);
  unsigned long long exchanged[GROUP_SIZE];
  Barrier block_barrier{GROUP_SIZE}, warp_barriers[WARP_COUNT];
};

struct Dimension { unsigned x; };
static thread_local Group* group;

// Converts to a pointer of any type, as an argument of the kernel.
struct Argument {
  void* pointer;
  template <class T> operator T*() const { return static_cast<T*>(pointer); }
};

}  // namespace emulator

static thread_local emulator::Dimension threadIdx, blockIdx;

inline void __syncthreads() { emulator::group->block_barrier.wait(); }

inline void __syncwarp(unsigned mask) {
  const unsigned lane = threadIdx.x % 32, first = lane - lane % emulator::WARP_WIDTH;
  if (mask != ~0u >> (32 - emulator::WARP_WIDTH) << first) __builtin_trap();
  emulator::group->warp_barriers[threadIdx.x % GROUP_SIZE / 32].wait();
}

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width) {
  const int thread = threadIdx.x % GROUP_SIZE;
  memcpy(&emulator::group->exchanged[thread], &value, sizeof(T));
  __syncwarp(mask);
  memcpy(&value, &emulator::group->exchanged[thread - thread % width + lane], sizeof(T));
  __syncwarp(mask);
  return value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int step, int width) {
  return __shfl_sync(mask, value, threadIdx.x % width ^ step, width);
}

inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

// Newton's method, from Winitzki's approximation. The tail uses erfc, to keep its precision.
inline double erfinv(double y) {
  const double magnitude = fabs(y);
  if (!(magnitude < 1)) return magnitude == 1 ? copysign(INFINITY, y) : NAN;
  const double logarithm = log1p(-y * y), b = 2 / (M_PI * 0.147) + logarithm / 2;
  double x = sqrt(fabs(sqrt(b * b - logarithm / 0.147) - b));
  for (int iteration = 0; iteration < 6; iteration++) {
    const double error = magnitude < 0.5 ? erf(x) - magnitude : (1 - magnitude) - erfc(x);
    x -= error * exp(x * x) / M_2_SQRTPI;
  }
  return copysign(x, y);
}

inline float erfinvf(float y) { return erfinv(y); }

// Runs the first `slot_count` runs of the grid, one after another.
template <class Kernel, size_t... Index>
void run_grid(Kernel kernel, void** arguments, int slot_count, std::index_sequence<Index...>) {
  emulator::Group group;
  auto run_thread = [&](int thread) {
    emulator::group = &group;
    for (int run = 0; run < slot_count; run++) {
      blockIdx.x = run / emulator::RUNS_PER_BLOCK;
      threadIdx.x = run % emulator::RUNS_PER_BLOCK * GROUP_SIZE + thread;
      kernel(emulator::Argument{arguments[Index]}...);
      group.block_barrier.wait();
    }
  };
  std::vector<std::thread> threads;
  for (int thread = 0; thread < GROUP_SIZE; thread++) threads.emplace_back(run_thread, thread);
  for (auto& thread : threads) thread.join();
}

#define DEFINE_LAUNCH(kernel)                                                             \
  extern "C" void launch(void** arguments, int slot_count) {                              \
    run_grid(kernel, arguments, slot_count, std::make_index_sequence<ARGUMENT_COUNT>());  \
  }
