// Blocks, warps and lanes each run in a shuffled order, and each runs as far ahead of the others as
// its barriers let it. A kernel that relies on any other ordering reads stale or poisoned memory.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "machine.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t kStackBytes = 256 * 1024;

enum class State { kReady, kAtWarpInstruction, kAtBarrier, kFinished };

struct Copy {
  void* destination;
  char bytes[16];
  size_t group;
};

// The compiler's own setjmp costs a few instructions; swapcontext makes a system call.
using Context = void* [5];

struct Thread {
  Context context;
  bool has_stack = false;
  State state;
  WarpInstruction* instruction;
  void* operand;
  std::vector<Copy> copies;
  size_t committed_groups;
};

std::array<Thread, 1024> threads;
Context scheduler;
const std::function<void()>* current_kernel;
void* current_shared_memory;
std::minstd_rand generator;

Thread& self() { return threads[threadIdx.x]; }

[[gnu::noinline]] void jump(Context& to) { __builtin_longjmp(to, 1); }

void yield(State state) {
  self().state = state;
  if (!__builtin_setjmp(self().context)) jump(scheduler);
}

void run_kernels_forever() {
  for (;;) {
    (*current_kernel)();
    if (!self().copies.empty()) fail("a thread ended with a copy in flight");
    yield(State::kFinished);
  }
}

[[gnu::noinline]] void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  void* stack =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED) fail("no memory for a fiber's stack");
  // Stacks that all start at one offset would compete for the same few cache lines.
  context.uc_stack = {stack, 0, kStackBytes - threadIdx.x % 64 * 1088};
  makecontext(&context, run_kernels_forever, 0);
  self().has_stack = true;
  setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned index) {
  threadIdx.x = index;
  if (__builtin_setjmp(scheduler)) return;
  self().has_stack ? jump(self().context) : start_fiber();
}

std::vector<size_t> shuffled(size_t count) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  return order;
}

// Until every lane has finished or waits for the block.
void run_warp(size_t warp, const std::vector<size_t>& lane_order) {
  Thread* lanes = &threads[warp * kLanes];
  for (;;) {
    for (const size_t lane : lane_order) {
      if (lanes[lane].state == State::kReady) resume(warp * kLanes + lane);
    }
    void* operands[kLanes];
    int waiting = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lanes[lane].state != State::kAtWarpInstruction) continue;
      if (lane != waiting++ || lanes[lane].instruction != lanes[0].instruction) break;
      operands[lane] = lanes[lane].operand;
      lanes[lane].state = State::kReady;
    }
    if (waiting == 0) return;
    if (waiting < kLanes || lanes[kLanes - 1].state != State::kReady) {
      fail("the lanes of a warp diverged at a warp-wide instruction");
    }
    lanes[0].instruction(operands);
  }
}

void run_block() {
  const auto begin = threads.begin(), end = begin + blockDim.x;
  const std::vector<size_t> lane_order = shuffled(kLanes);
  for (;;) {
    std::for_each(begin, end, [](Thread& thread) { thread.state = State::kReady; });
    for (const size_t warp : shuffled(blockDim.x / kLanes)) run_warp(warp, lane_order);
    const bool together =
        std::all_of(begin, end, [&](const Thread& thread) { return thread.state == begin->state; });
    if (!together) fail("some threads of a block never reached a barrier");
    if (begin->state == State::kFinished) return;
  }
}

}  // namespace

void fail(const char* problem) {
  std::fprintf(stderr, "emulator: %s, in block (%u, %u, %u)\n", problem, blockIdx.x, blockIdx.y,
               blockIdx.z);
  std::abort();
}

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& kernel) {
  gridDim = grid;
  blockDim = block;
  threadIdx = {0, 0, 0};
  current_kernel = &kernel;
  // Its own allocation, so that the sanitizer guards both ends.
  if (posix_memalign(&current_shared_memory, 16, shared_bytes)) fail("no shared memory");
  for (const size_t index : shuffled(size_t{grid.x} * grid.y * grid.z)) {
    blockIdx = dim3(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y);
    std::memset(current_shared_memory, kPoison, shared_bytes);
    run_block();
  }
  std::free(current_shared_memory);
}

void* shared_memory() { return current_shared_memory; }

void wait_for_block() { yield(State::kAtBarrier); }

void execute_in_warp(WarpInstruction* instruction, void* operand) {
  self().instruction = instruction;
  self().operand = operand;
  yield(State::kAtWarpInstruction);
}

void start_copy(void* shared, const void* bytes16) {
  Copy& copy = self().copies.emplace_back(Copy{shared, {}, self().committed_groups});
  std::memcpy(copy.bytes, bytes16, sizeof(copy.bytes));
}

void commit_copies() { ++self().committed_groups; }

void wait_for_copies(size_t pending_groups) {
  std::erase_if(self().copies, [&](const Copy& copy) {
    const bool is_due = copy.group + pending_groups < self().committed_groups;
    if (is_due) std::memcpy(copy.destination, copy.bytes, sizeof(copy.bytes));
    return is_due;
  });
}

}  // namespace emulator
