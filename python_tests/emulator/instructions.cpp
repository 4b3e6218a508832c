// Warp-wide instructions. The fragment layouts follow the PTX manual's sections "Matrix Fragments
// for mma.m16n8k8" and "Matrix Fragments for mma.m16n8k16 with floating point type".
#include <cuda_runtime.h>

namespace emulator {
namespace {

// Tensor cores keep the products exact, and round their sum towards zero.
float towards_zero(double x) {
  const float nearest = static_cast<float>(x);
  const bool overshoots = std::fabs(nearest) > std::fabs(x) && std::isfinite(nearest);
  return __uint_as_float(__float_as_uint(nearest) - overshoots);
}

template <int kDepth, class Unpack>
void multiply(void* const* operands, Unpack unpack) {
  double a[16][kDepth], b[kDepth][8], c[16][8] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    unpack(*static_cast<MatrixRegisters*>(operands[lane]), lane >> 2, lane % 4, a, b);
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      for (int col = 0; col < 8; ++col) c[row][col] += a[row][k] * b[k][col];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* own = static_cast<MatrixRegisters*>(operands[lane])->c;
    const int group = lane >> 2, member = lane % 4;
    for (int i = 0; i < 4; ++i) {
      own[i] = towards_zero(own[i] + c[i < 2 ? group : group + 8][member * 2 + (i & 1)]);
    }
  }
}

}  // namespace

void synchronise(void* const*) {}

void shuffle(void* const* operands) {
  for (int lane = 0; lane < kLanes; ++lane) {
    Shuffle& own = *static_cast<Shuffle*>(operands[lane]);
    own.result = static_cast<Shuffle*>(operands[own.source])->value;
  }
}

void ballot(void* const* operands) {
  unsigned votes = 0;
  for (int lane = 0; lane < kLanes; ++lane)
    votes |= *static_cast<unsigned*>(operands[lane]) << lane;
  for (int lane = 0; lane < kLanes; ++lane) *static_cast<unsigned*>(operands[lane]) = votes;
}

void multiply_bf16(void* const* operands) {
  multiply<16>(operands, [](const MatrixRegisters& own, int group, int member, auto a, auto b) {
    const auto element = [](const unsigned* pairs, int i) {
      return __uint_as_float(pairs[i / 2] >> 16 * (i & 1) << 16);
    };
    for (int i = 0; i < 8; ++i) {
      const int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
      a[row][member * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(own.a, i);
    }
    for (int i = 0; i < 4; ++i) {
      b[member * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = element(own.b, i);
    }
  });
}

void multiply_tf32(void* const* operands) {
  multiply<8>(operands, [](const MatrixRegisters& own, int group, int member, auto a, auto b) {
    const auto element = [](unsigned bits) { return __uint_as_float(bits >> 13 << 13); };
    for (int i = 0; i < 4; ++i) {
      a[i == 0 || i == 2 ? group : group + 8][i < 2 ? member : member + 4] = element(own.a[i]);
    }
    for (int i = 0; i < 2; ++i) b[i == 0 ? member : member + 4][group] = element(own.b[i]);
  });
}

}  // namespace emulator
