// A GPU that runs one block at a time, with a fiber for each thread.
#pragma once

#include <cstddef>
#include <functional>

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int kLanes = 32;

// As a float it is NaN, and as an index it is out of range.
constexpr unsigned char kPoison = 0xff;

[[noreturn]] void fail(const char* problem);

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& kernel);

void* shared_memory();
void wait_for_block();

// Waits until all 32 lanes ask for this instruction, which then runs once on all their operands.
using WarpInstruction = void(void* const* operands);
void execute_in_warp(WarpInstruction* instruction, void* operand);

// An asynchronous copy arrives as late as it may: when its thread waits for it.
void start_copy(void* shared, const void* bytes16);
void commit_copies();
void wait_for_copies(size_t pending_groups);

struct Shuffle {
  unsigned long long value, result;
  int source;
};

struct MatrixRegisters {
  unsigned a[4], b[2];
  float c[4];
};

WarpInstruction synchronise, shuffle, ballot, multiply_bf16, multiply_tf32;

}  // namespace emulator
