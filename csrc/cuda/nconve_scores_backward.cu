// Every sum has one owner, so there are no atomics: a warp owns 16 features for the projection's
// gradient, and 16 contexts or shifts for those of their maps. Each makes its features again.
#include "cuda/nconve_scores.cuh"
#include "cuda/sum_rows.cuh"

namespace rhkh::cuda {
namespace nconve {
namespace {

// partials[blockIdx.z] = features^T grads over a stretch of the terms.
template <Precision kPrecision>
__global__ void __launch_bounds__(kBlockThreads)
    sum_projection_gradient(NConvETerms in, Halves halves, PackedMatrix<kPrecision> grad_columns,
                            float* partials) {
  const int terms = in.list_offsets[in.lists] * in.candidates, length = in.features();
  const int64_t steps = divide_up(terms, kSide);
  const int top = blockIdx.x * kBlockRows + warp_in_block() * kSide;
  const auto load = [&](int step) {
    Preactivations out;
#pragma unroll
    for (int i = 0; i < Fragment::kSize; ++i) {
      const int wanted = step * kSide + Fragment::column(i), term = min(wanted, terms - 1);
      const int context = term / halves.candidates;
      const int shift_row = halves.shift_row(halves.lists[context], term % halves.candidates);
      const int place = Halves::place(min(top + Fragment::row(Fragment::half(i)), length - 1));
      const int64_t own = int64_t{context} * halves.stride + place;
      out.sums.at[i] = halves.maps[own] + halves.maps[int64_t{shift_row} * halves.stride + place];
      out.scales.at[i] = wanted >= terms ? 0.0f : halves.scales ? halves.scales[own] : 1.0f;
    }
    return out;
  };
  Slab slab = {};
  multiply_made(slab, grad_columns, steps * blockIdx.z / gridDim.z,
                steps * (blockIdx.z + 1) / gridDim.z, load,
                [&](const Preactivations& loaded) { return loaded.features(halves); });
  for_each_sum(slab, in.d, [&](float sum, int half, int column) {
    const int feature = top + Fragment::row(half);
    if (feature < length) partials[(int64_t{blockIdx.z} * length + feature) * in.d + column] = sum;
  });
}

// The terms that one row of Halves::maps takes part in.
struct Partners {
  int count = 0, context = 0, candidate = 0, list = 0;
  bool by_context = false;

  RHKH_DEVICE void find(const NConvETerms& in, const Halves& halves, int64_t row) {
    const int64_t shift = row - halves.contexts;
    if ((by_context = shift < 0)) {
      if (halves.lists[row] < 0) return;
      context = row, list = halves.lists[row], count = halves.candidates;
    } else if (shift < in.lists * in.candidates) {
      list = shift / in.candidates, candidate = shift % in.candidates;
      count = in.list_offsets[list + 1] - in.list_offsets[list];
      context = count ? in.list_offsets[list] : 0;
    }
  }

  // An index past the end gives the last term.
  RHKH_DEVICE void move_to(int nth) {
    if (nth > 0 && nth < count) context += !by_context, candidate += by_context;
  }
};

// A warp for 16 rows of the maps and a panel of features, whose share of the projection
// stays in the L1 cache.
template <Precision kPrecision>
__global__ void __launch_bounds__(kBlockThreads, 1)
    sum_map_gradients(NConvEScoresBackward op, Halves halves, PackedMatrix<kPrecision> projection,
                      int64_t rows, float* grad_maps) {
  const NConvETerms& in = op.terms;
  const int64_t warps = divide_up(rows, kBlockRows) * kBlockWarps, length = in.features();
  const int64_t top = warp_in_grid() % warps * kSide;
  const int panel = warp_in_grid() / warps, d = in.d;
  Partners partners[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) partners[half].find(in, halves, top + Fragment::row(half));
  int most = max(partners[0].count, partners[1].count);
  for (int step = kLanes / 2; step > 0; step /= 2) {
    most = max(most, __shfl_xor_sync(kAllLanes, most, step));
  }

  Fragment totals[kPanelFragments] = {};
  for (int nth = 0; nth < most; ++nth) {
    int contexts[2], shift_rows[2];
    const float* grads[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Partners& own = partners[half];
      own.move_to(nth);
      contexts[half] = own.context, shift_rows[half] = halves.shift_row(own.list, own.candidate);
      grads[half] = op.grad_projected + (own.context * in.candidates + own.candidate) * d;
    }
    Fragment grad_features[kPanelFragments] = {};
    for (int step = 0; step < projection.steps; ++step) {
      Fragment grad;
#pragma unroll
      for (int i = 0; i < Fragment::kSize; ++i) {
        const int column = step * kSide + Fragment::column(i);
        grad.at[i] = column < d ? grads[Fragment::half(i)][column] : 0.0f;
      }
      const auto left = Operand<kPrecision>::of(grad);
      const auto* right = projection.fragments + projection.panel_index(panel, step);
#pragma unroll
      for (int j = 0; j < kPanelFragments; ++j)
        multiply_add(grad_features[j], left, right[j].load());
    }
#pragma unroll
    for (int j = 0; j < kPanelFragments; ++j) {
      const int first = min(panel * kPanelRows + j * kSide, halves.stride - kSide);
      const auto loaded = Preactivations::load(halves, contexts, shift_rows, first);
#pragma unroll
      for (int i = 0; i < Fragment::kSize; ++i) {
        const float rate = slope(halves.activation, halves.activated(loaded.sums.at[i]));
        const float grad = grad_features[j].at[i] * loaded.scales.at[i] * rate;
        totals[j].at[i] += nth < partners[Fragment::half(i)].count ? grad : 0.0f;
      }
    }
  }

#pragma unroll
  for (int j = 0; j < kPanelFragments; ++j) {
#pragma unroll
    for (int i = 0; i < Fragment::kSize; ++i) {
      const int64_t row = top + Fragment::row(Fragment::half(i));
      const int feature = panel * kPanelRows + j * kSide + Fragment::column(i);
      if (row < rows && feature < length) grad_maps[row * length + feature] = totals[j].at[i];
    }
  }
}

// Undoes the joining of contexts and shifts into one list of images, and the halving of the bias.
__global__ void hand_out(NConvEScoresBackward op, const float* grad_images, int64_t count) {
  const NConvETerms& in = op.terms;
  const int64_t i = thread_in_grid(), of_shifts = i - in.contexts.count * in.pixels();
  if (i < in.contexts.channels) op.grad_filter_bias[i] *= 0.5f;
  if (i >= count) return;
  if (of_shifts < 0) {
    op.grad_images[i] = grad_images[i];
  } else if (of_shifts % in.pixels() < in.d) {
    op.grad_shifts[of_shifts / in.pixels() * in.d + of_shifts % in.pixels()] = grad_images[i];
  }
}

template <Precision kPrecision>
void differentiate(const NConvEScoresBackward& op, const Launch& launch) {
  const NConvETerms& in = op.terms;
  const int64_t length = in.features(), terms = in.contexts.count * in.candidates;
  const Halves halves = convolve_halves(in, launch);

  Grid grid = product_grid<kPrecision>(length, in.d);
  const int64_t splits = device_attribute(cudaDevAttrMultiProcessorCount) / (grid.x * grid.y);
  grid.z = greater(1, lesser(splits, terms / kBlockRows));
  float* partials = launch.scratch<float>(grid.z * length * in.d);
  start(launch, sum_projection_gradient<kPrecision>, grid, in, halves,
        pack<kPrecision>(launch, dense_matrix(op.grad_projected, terms, in.d).transposed()),
        partials);
  sum_rows(launch, partials, grid.z, {op.grad_projection, length * in.d});

  ConvInputs images = in.contexts;
  images.count += in.lists * in.candidates;
  const auto projection = pack<kPrecision>(launch, dense_matrix(in.projection, length, in.d));
  float* grad_maps = launch.scratch<float>(images.count * length);
  start(launch, sum_map_gradients<kPrecision>,
        {divide_up(images.count, kBlockRows) * projection.panels}, op, halves, projection,
        images.count, grad_maps);

  // Where tanh gives 0 its slope is 1, which leaves the gradients of the bare convolution.
  images.images = halves.images, images.channel_scale = nullptr,
  images.activation = Activation::kTanh;
  fill_with_zeros(launch, halves.maps, images.count * length * sizeof(float));
  const int64_t pixels = images.count * in.pixels();
  float* grad_images = launch.scratch<float>(pixels);
  run(Tag{},
      ConvFeaturesBackward{images, halves.maps, grad_maps, grad_images, op.grad_filters,
                           op.grad_filter_bias},
      launch);
  start(launch, hand_out, thread_per_item(greater(pixels, images.channels)), op, grad_images,
        pixels);
}

}  // namespace
}  // namespace nconve

void run(Tag, const NConvEScoresBackward& op, const Launch& launch) {
  if (op.terms.precision == Precision::kBfloat16)
    return nconve::differentiate<Precision::kBfloat16>(op, launch);
  nconve::differentiate<Precision::kFloat32>(op, launch);
}

}  // namespace rhkh::cuda
