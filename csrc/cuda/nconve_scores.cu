// A warp makes the features of 16 terms in its registers and feeds them to the tensor cores. The
// projected rows of a few waves of blocks wait in the L2 cache for a second kernel to read them.
#include <stdexcept>

#include "cuda/nconve_scores.cuh"

namespace rhkh::cuda {
namespace nconve {
namespace {

__global__ void convolve(NConvETerms terms, Halves halves, float* images, float* scales,
                         int* lists) {
  const ConvInputs& in = terms.contexts;
  const int64_t row = blockIdx.x;
  const bool is_context = row < in.count;
  const int pixels = terms.pixels(), given = is_context ? pixels : terms.d;
  const float* from =
      is_context ? in.images + row * given : terms.shifts + (row - in.count) * given;
  float* image = images + row * pixels;
  for (int i = threadIdx.x; i < pixels; i += kBlockThreads) image[i] = i < given ? from[i] : 0.0f;
  if (is_context && threadIdx.x == 0) {
    const int64_t list = terms.list_of(row);
    lists[row] = list < terms.lists ? list : -1;
  }
  __syncthreads();

  const int size = in.size, width = in.width, area = in.out_area(), out_width = in.out_width();
  for (int feature = threadIdx.x; feature < halves.stride; feature += kBlockThreads) {
    const int channel = feature / area, at = feature % area;
    float sum = 0.0f, scale = 0.0f;
    if (channel < in.channels) {
      const float* under = image + at / out_width * width + at % out_width;
      const float* tap = in.filters + channel * size * size;
      sum = 0.5f * terms.filter_bias[channel];
      for (int y = 0; y < size; ++y, under += width) {
        for (int x = 0; x < size; ++x) sum += *tap++ * under[x];
      }
      if (is_context) scale = in.scale(row, channel);
    }
    const int64_t place = row * halves.stride + Halves::place(feature);
    halves.maps[place] = sum;
    if (is_context && scales) scales[place] = scale;
  }
}

// Terms go by blocks of up to 16 candidates, then by context, so that a block's warps share their
// candidates' maps in the L1 cache. The last block of candidates may be ragged.
struct Order {
  int contexts, candidates, block;

  struct Term {
    int context, candidate;
  };

  int64_t size() const { return contexts * round_up(candidates, block); }
  RHKH_DEVICE Term operator[](int64_t number) const {
    const int64_t run = number / block;
    return {static_cast<int>(run % contexts),
            static_cast<int>(run / contexts * block + number % block)};
  }
};

// The terms [first, first + count). Without op.projected, their rows go to `rows` in that order.
struct Batch {
  NConvEScores op;
  Order order;
  int64_t first, count;
  float* rows;
};

template <Precision kPrecision>
__global__ void __launch_bounds__(kBlockThreads)
    project(Batch batch, Halves halves, PackedMatrix<kPrecision> projection) {
  const NConvEScores& op = batch.op;
  const int64_t top = int64_t{blockIdx.x} * kBlockRows, d = op.terms.d;
  const auto number = [&](int half) { return top + warp_in_block() * kSide + Fragment::row(half); };
  int contexts[2], shift_rows[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto [context, candidate] = batch.order[batch.first + number(half)];
    const int list = halves.lists[context];
    const bool is_term = list >= 0 && candidate < halves.candidates;
    contexts[half] = context;
    shift_rows[half] = is_term ? halves.shift_row(list, candidate) : 0;
  }
  const int64_t run = (batch.first + top) / batch.order.block % halves.contexts;
  const bool is_padding =
      halves.lists[run] < 0 && run + kBlockRows / batch.order.block + 1 < halves.contexts;

  Slab slab = {};
  float squares[2] = {};
  multiply_made(
      slab, projection, 0, is_padding ? 0 : projection.steps,
      [&](int step) { return Preactivations::load(halves, contexts, shift_rows, step * kSide); },
      [&](const Preactivations& loaded) {
        const Fragment features = loaded.features(halves);
#pragma unroll
        for (int i = 0; i < Fragment::kSize; ++i) {
          squares[Fragment::half(i)] += features.at[i] * features.at[i];
        }
        return features;
      });

  float* out[2];
  const float* base[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto [context, candidate] = batch.order[batch.first + number(half)];
    const int64_t index = int64_t{context} * halves.candidates + candidate;
    const bool is_inside = number(half) < batch.count && candidate < halves.candidates;
    out[half] = !is_inside     ? nullptr
                : op.projected ? op.projected + index * d
                               : batch.rows + number(half) * d;
    base[half] = shift_rows[half] ? op.base + context * d : nullptr;
    const float norm = sqrtf(lane_sum<kLanesPerRow>(squares[half]));
    if (op.readers.magnitudes && is_inside && blockIdx.y == 0 && Fragment::first_column() == 0) {
      op.readers.magnitudes[2 * index] = base[half] ? norm : 0.0f;
    }
  }
  for_each_sum(slab, d, [&](float sum, int half, int column) {
    if (out[half]) out[half][column] = base[half] ? sum + base[half][column] : 0.0f;
  });
}

// A warp for each term. A lane reads back only what it wrote itself.
__global__ void read_rows(Batch batch, Halves halves) {
  if (warp_in_grid() >= batch.count) return;
  const auto [context, candidate] = batch.order[batch.first + warp_in_grid()];
  if (candidate >= halves.candidates) return;
  const NConvEReaders& readers = batch.op.readers;
  const int d = batch.op.terms.d;
  const bool is_term = halves.lists[context] >= 0;
  float* x = batch.rows + warp_in_grid() * d;

  float sum = 0.0f, squares = 0.0f;
  for (int i = lane(); i < d; i += kLanes) sum += x[i];
  const float mean = lane_sum(sum) / d;
  for (int i = lane(); i < d; i += kLanes) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = 1.0f / sqrtf(lane_sum(squares) / d + kNormEpsilon);
  for (int i = lane(); i < d; i += kLanes) {
    x[i] = activate(halves.activation, (x[i] - mean) * scale * readers.gain[i] + readers.offset[i]);
  }
  for (int64_t reader = readers.offsets[context]; reader < readers.offsets[context + 1]; ++reader) {
    float score = 0.0f;
    for (int i = lane(); i < d; i += kLanes) score += x[i] * readers.vectors[reader * d + i];
    score = lane_sum(score);
    if (lane() == 0)
      readers.scores[reader * halves.candidates + candidate] = is_term ? score : 0.0f;
  }
  if (readers.magnitudes && lane() == 0) {
    readers.magnitudes[2 * (int64_t{context} * halves.candidates + candidate) + 1] =
        is_term ? scale : 0.0f;
  }
}

template <Precision kPrecision>
void score(const NConvEScores& op, const Launch& launch) {
  const NConvETerms& in = op.terms;
  const Halves halves = convolve_halves(in, launch);
  const auto projection =
      pack<kPrecision>(launch, dense_matrix(in.projection, in.features(), in.d).transposed());
  const int block = divide_up(in.candidates, divide_up(in.candidates, kSide));
  const Order order{halves.contexts, halves.candidates, block};

  constexpr int64_t kWaves = 2;
  const int64_t waves = kWaves * device_attribute(cudaDevAttrMultiProcessorCount) * kBlockRows;
  const int64_t most = op.projected ? order.size() : lesser(order.size(), waves);
  float* rows = op.projected ? nullptr : launch.scratch<float>(most * in.d);
  for (int64_t first = 0; first < order.size(); first += most) {
    const Batch batch{op, order, first, lesser(most, order.size() - first), rows};
    start(launch, project<kPrecision>, product_grid<kPrecision>(batch.count, in.d), batch, halves,
          projection);
    if (rows) start(launch, read_rows, warp_per_item(batch.count), batch, halves);
  }
}

}  // namespace

Halves convolve_halves(const NConvETerms& in, const Launch& launch) {
  const int64_t contexts = in.contexts.count, rows = contexts + in.lists * in.candidates;
  if (greater(rows, in.contexts.channels * in.pixels()) >= 1 << 30) {
    throw std::length_error("nconve_scores: the images, and their features, must be below 2^30");
  }
  const int stride = round_up(in.features(), kSide);
  float* images = launch.scratch<float>(rows * in.pixels());
  float* scales = in.contexts.channel_scale ? launch.scratch<float>(contexts * stride) : nullptr;
  int* lists = launch.scratch<int>(contexts);
  const Halves halves{images,
                      launch.scratch<float>(rows * stride),
                      scales,
                      lists,
                      static_cast<int>(contexts),
                      static_cast<int>(in.candidates),
                      stride,
                      in.contexts.activation};
  start(launch, convolve, {rows}, in, halves, images, scales, lists);
  return halves;
}

}  // namespace nconve

void run(Tag, const NConvEScores& op, const Launch& launch) {
  if (op.terms.contexts.count == 0 || op.terms.candidates == 0) return;
  if (op.terms.precision == Precision::kBfloat16)
    return nconve::score<Precision::kBfloat16>(op, launch);
  nconve::score<Precision::kFloat32>(op, launch);
}

}  // namespace rhkh::cuda
