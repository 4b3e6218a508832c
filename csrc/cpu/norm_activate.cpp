#include "ops/norm_activate.h"

#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

class Row {
 public:
  RHKH_INLINE Row(const NormActivateInputs& in, int64_t row)
      : in_(in), x_(in.x + row * in.d), dropout_(in, row) {
    Vec sum{}, squares{};
    for (int64_t k = 0; k < in.d; k += kLanes) sum += load(x_ + k, in.d - k);
    mean_ = sum_lanes(sum) / in.d;
    for (int64_t k = 0; k < in.d; k += kLanes) squares += centred(k) * centred(k);
    scale = 1.0f / __builtin_sqrtf(sum_lanes(squares) / in.d + kNormEpsilon);
  }

  RHKH_INLINE Vec centred(int64_t k) const {
    const int64_t left = in_.d - k;
    if (left >= kLanes) return load(x_ + k) - mean_;
    return first_lanes(left) ? load(x_ + k, left) - mean_ : Vec{};
  }

  RHKH_INLINE Vec activated(int64_t k, Vec normed) const {
    const int64_t left = in_.d - k;
    return activate(in_.activation, normed * load(in_.gain + k, left) + load(in_.shift + k, left));
  }

  RHKH_INLINE Vec dropped(int64_t k, Vec x) const {
    if (in_.dropout == 0) return x;
    return x * dropout_.factor<Vec>((Bits)lane_ids() + static_cast<uint32_t>(k));
  }

  float scale;

 private:
  const NormActivateInputs in_;
  const float* x_;
  const RowDropout dropout_;
  float mean_;
};

}  // namespace

void run(Tag, const NormActivate& op, const Launch& launch) {
  const int64_t d = op.in.d;
  parallel_ranges(
      op.in.rows, rows_per_task(d), launch.threads, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          const Row row(op.in, i);
          float* out = op.out + i * d;
          for (int64_t k = 0; k < d; k += kLanes) {
            store(out + k, row.dropped(k, row.activated(k, row.centred(k) * row.scale)), d - k);
          }
        }
      });
}

void run(Tag, const NormActivateBackward& op, const Launch& launch) {
  // The gain's and shift's gradients are summed by task, which also keeps their rounding small.
  const int64_t d = op.in.d, width = round_up(d, kLanes), grain = greater(64, rows_per_task(d));
  const int64_t tasks = divide_up(op.in.rows, grain);
  const Slices<> partial(launch, tasks, 2 * width), buffers(launch, launch.threads, width);
  parallel_ranges(op.in.rows, grain, launch.threads, [&](int64_t begin, int64_t end, int worker) {
    float *grad_gain = partial[begin / grain], *grad_shift = grad_gain + width;
    float* grad_normed = buffers[worker];
    fill(grad_gain, 2 * width, 0);
    for (int64_t i = begin; i < end; ++i) {
      const Row row(op.in, i);
      const float* grad_out = op.grad_out + i * d;
      Vec sum{}, along{};
      for (int64_t k = 0; k < d; k += kLanes) {
        const Vec normed = row.centred(k) * row.scale;
        const Vec grad = row.dropped(k, load(grad_out + k, d - k)) *
                         slope(op.in.activation, row.activated(k, normed));
        store(grad_gain + k, load(grad_gain + k) + grad * normed);
        store(grad_shift + k, load(grad_shift + k) + grad);
        const Vec scaled = grad * load(op.in.gain + k, d - k);
        store(grad_normed + k, scaled);
        sum += scaled;
        along += scaled * normed;
      }
      const float mean = sum_lanes(sum) / d, projection = sum_lanes(along) / d * row.scale;
      float* grad_x = op.grad_x + i * d;
      for (int64_t k = 0; k < d; k += kLanes) {
        const Vec grad = load(grad_normed + k) - mean - row.centred(k) * projection;
        store(grad_x + k, grad * row.scale, d - k);
      }
    }
  });
  sum_slices(partial, tasks, 0, d, op.grad_gain);
  sum_slices(partial, tasks, width, d, op.grad_shift);
}

}  // namespace rhkh::RHKH_ISA
