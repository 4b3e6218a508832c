// Cosines see only a signal's even part and sines its odd part. Folding the signal first turns the
// d x d product into two of half the size, which at these widths beats an FFT.
#include "ops/fourier.h"

#include "cpu/gemm.h"
#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int64_t kRowBlock = 48;

// Folded, a row is x[0], the sums x[i] + x[d - i], x[d / 2] if d is even, then the differences.
template <bool kUnfold>
RHKH_INLINE void fold(const float* from, int64_t d, float* to) {
  const int64_t half = d / 2, end = (d + 1) / 2;
  to[0] = from[0];
  to[half] = from[half];
  if (end <= kLanes) {
    for (int64_t i = 1; i < end; ++i) {
      const float a = from[i], b = from[kUnfold ? half + i : d - i];
      to[i] = a + b;
      to[kUnfold ? d - i : half + i] = a - b;
    }
    return;
  }
  for (int64_t next = 1; next < end; next += kLanes) {
    const int64_t i = lesser(next, end - kLanes), mirror = d - i - (kLanes - 1);
    const Vec a = load(from + i),
              b = kUnfold ? load(from + half + i) : reversed(load(from + mirror));
    store(to + i, a + b);
    store(to + (kUnfold ? mirror : half + i), kUnfold ? reversed(a - b) : a - b);
  }
}

}  // namespace

void run(Tag, const Fourier& op, const Launch& launch) {
  const int64_t d = op.d, evens = d / 2 + 1, odds = d - evens;
  const Matrix basis{op.basis, d, d, d, 1};
  const Slices<> packed(launch, 2, packed_size(Precision::kFloat32, evens, evens));
  const auto pack = [&](const Matrix& block, int which) {
    return pack_right(Precision::kFloat32, op.inverse ? block.transposed() : block, packed[which]);
  };
  const Right cosines = pack(basis.block(0, 0, evens, evens), 0);
  const Right sines = pack(basis.block(1, evens, odds, odds), 1);

  const Slices<> buffers(launch, launch.threads, kRowBlock * d);
  parallel_ranges(op.rows, kRowBlock, launch.threads, [&](int64_t begin, int64_t end, int worker) {
    const int64_t rows = end - begin;
    const float* x = op.x + begin * d;
    float *out = op.out + begin * d, *folded = buffers[worker];
    const auto transform = [&](const float* from, float* to) {
      multiply({from, rows, evens, d, 1}, cosines, {to, d});
      multiply({from + evens, rows, odds, d, 1}, sines, {to + evens, d});
    };
    if (op.inverse) {
      transform(x, folded);
      for (int64_t row = 0; row < rows; ++row) fold<true>(folded + row * d, d, out + row * d);
    } else {
      for (int64_t row = 0; row < rows; ++row) fold<false>(x + row * d, d, folded + row * d);
      transform(folded, out);
    }
  });
}

}  // namespace rhkh::RHKH_ISA
