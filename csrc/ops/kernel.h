// Types that every kernel uses. Each header in this folder is one op's contract: a struct of raw
// pointers and sizes, and the maths that its CPU and CUDA kernels share. Arrays are dense and
// row-major unless they are a Matrix; any size may be zero; outputs start uninitialised.
#pragma once

#include <cstdint>

// Shared functions are always inlined. Otherwise the linker could keep only the AVX-512 copy of
// one, and call it from code that must run on any CPU.
#ifdef __CUDACC__
#define RHKH_INLINE __host__ __device__ __forceinline__
#else
#define RHKH_INLINE inline __attribute__((always_inline))
#endif

namespace rhkh {

using std::int32_t;
using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

RHKH_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
RHKH_INLINE int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
RHKH_INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
RHKH_INLINE int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

struct Launch {
  int threads;   // CPU
  void* stream;  // CUDA
  void* (*allocate)(void* owner, int64_t bytes);
  void* owner;
  void* (*allocate_result)(void* owner, int64_t bytes) = nullptr;

  // Uninitialised, 64-byte aligned memory on the op's device, valid for all work that the call
  // starts. It may call into Python and may throw: call it outside parallel regions.
  template <class T>
  RHKH_INLINE T* scratch(int64_t count) const {
    return static_cast<T*>(allocate(owner, count * int64_t{sizeof(T)}));
  }

  // Like scratch, but the caller gets it back: for an output whose size the kernel finds out.
  template <class T>
  RHKH_INLINE T* result(int64_t count) const {
    return static_cast<T*>(allocate_result(owner, count * int64_t{sizeof(T)}));
  }
};

// The type that the operands of a matrix product may be rounded to. Sums are always float32.
enum class Precision { kFloat32, kBfloat16 };

// A read-only float32 matrix with any strides.
struct Matrix {
  const float* data;
  int64_t rows, cols, row_stride, col_stride;

  RHKH_INLINE Matrix transposed() const { return {data, cols, rows, col_stride, row_stride}; }
  RHKH_INLINE Matrix block(int64_t row, int64_t col, int64_t height, int64_t width) const {
    return {data + row * row_stride + col * col_stride, height, width, row_stride, col_stride};
  }
};

// Each build of a kernel is an overload of `run`, which these tags select.
namespace baseline {
struct Tag {};
}  // namespace baseline
namespace avx2 {
struct Tag {};
}  // namespace avx2
namespace avx512 {
struct Tag {};
}  // namespace avx512
namespace avx512_bf16 {
struct Tag {};
}  // namespace avx512_bf16
namespace cuda {
struct Tag {};
}  // namespace cuda

#define RHKH_DECLARE_RUN(target, Op)       \
  namespace target {                       \
  void run(Tag, const Op&, const Launch&); \
  }
#define RHKH_CPU_KERNEL(Op)      \
  RHKH_DECLARE_RUN(baseline, Op) \
  RHKH_DECLARE_RUN(avx2, Op)     \
  RHKH_DECLARE_RUN(avx512, Op)   \
  RHKH_DECLARE_RUN(avx512_bf16, Op)
#define RHKH_KERNEL(Op) RHKH_CPU_KERNEL(Op) RHKH_DECLARE_RUN(cuda, Op)

}  // namespace rhkh
