// A task takes kLanes images, one to a lane. A pixel is then a whole vector, and no lane is wasted
// whatever the sizes of the image and the filter.
#include "ops/conv_features.h"

#include "cpu/gemm.h"
#include "cpu/parallel.h"

namespace rhkh::RHKH_ISA {
namespace {

constexpr int kRun = 6;  // neighbouring outputs held in registers

using Pixel = Vec __attribute__((may_alias));

// Calls emit(place, sum) with the filter's sum over `image` at each of rows x cols places. It reads
// up to kRun pixels past the image, and discards those sums.
template <class Emit>
RHKH_INLINE void slide(const float* filter, int64_t size, const Pixel* image, int64_t width,
                       int64_t rows, int64_t cols, const Emit& emit) {
  for (int64_t y = 0; y < rows; ++y) {
    for (int64_t x = 0; x < cols; x += kRun) {
      Vec sums[kRun] = {};
      for (int64_t dy = 0; dy < size; ++dy) {
        for (int64_t dx = 0; dx < size; ++dx) {
          const Pixel* window = image + (y + dy) * width + x + dx;
          RHKH_UNROLL
          for (int i = 0; i < kRun; ++i) sums[i] += filter[dy * size + dx] * window[i];
        }
      }
      RHKH_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (x + i < cols) emit(y * cols + x + i, sums[i]);
      }
    }
  }
}

Pixel* pixels(float* buffer) { return reinterpret_cast<Pixel*>(buffer); }

}  // namespace

void run(Tag, const ConvFeatures& op, const Launch& launch) {
  const ConvInputs in = op.in;
  const int64_t area = in.height * in.width, out_area = in.out_area();
  const Slices<> images(launch, launch.threads, (area + kRun) * kLanes);
  const Slices<> maps(launch, launch.threads, out_area * kLanes);
  parallel_ranges(in.count, kLanes, launch.threads, [&](int64_t begin, int64_t end, int worker) {
    const int64_t count = end - begin;
    rows_to_lanes(in.images + begin * area, count, area, area, images[worker]);
    Pixel* map = pixels(maps[worker]);
    for (int64_t channel = 0; channel < in.channels; ++channel) {
      Vec scale{};
      for (int lane = 0; lane < count; ++lane) scale[lane] = in.scale(begin + lane, channel);
      const float bias = op.bias[channel];
      slide(in.filters + channel * in.size * in.size, in.size, pixels(images[worker]), in.width,
            in.out_height(), in.out_width(), [&](int64_t at, Vec sum) { map[at] = sum + bias; });
      for (int64_t at = 0; at < out_area; ++at) map[at] = activate(in.activation, map[at]) * scale;
      lanes_to_rows(maps[worker], count, out_area,
                    op.features + (begin * in.channels + channel) * out_area,
                    in.channels * out_area);
    }
  });
}

void run(Tag, const ConvFeaturesBackward& op, const Launch& launch) {
  const ConvInputs in = op.in;
  const int64_t area = in.height * in.width, out_area = in.out_area(), size = in.size;
  const int64_t rows = in.out_height(), cols = in.out_width(), taps = size * size;
  // The image's gradient is the zero-padded gradient of the map, convolved with the flipped filter.
  const int64_t frame_width = in.width + size - 1,
                frame_area = (in.height + size - 1) * frame_width;
  const int64_t tasks = divide_up(in.count, kLanes), filter_size = in.channels * taps;
  const Slices<> partial(launch, tasks, filter_size + in.channels);
  const Slices<> images(launch, 2 * launch.threads, area * kLanes);
  const Slices<> frames(launch, launch.threads, (frame_area + kRun) * kLanes);
  const Slices<> maps(launch, 2 * launch.threads, round_up(out_area, kLanes) * kLanes);
  float* flipped = launch.scratch<float>(filter_size);
  for (int64_t i = 0; i < filter_size; ++i) flipped[i] = in.filters[i + taps - 1 - 2 * (i % taps)];

  parallel_ranges(in.count, kLanes, launch.threads, [&](int64_t begin, int64_t end, int worker) {
    const int64_t count = end - begin, stride = round_up(out_area, kLanes);
    float *grad_filters = partial[begin / kLanes], *grad_rows = maps[2 * worker];
    const Pixel *image = pixels(images[2 * worker]), *grad = pixels(maps[2 * worker + 1]);
    Pixel *grad_image = pixels(images[2 * worker + 1]), *frame = pixels(frames[worker]);
    rows_to_lanes(in.images + begin * area, count, area, area, images[2 * worker]);
    fill(images[2 * worker + 1], area * kLanes, 0);
    fill(frames[worker], (frame_area + kRun) * kLanes, 0);

    for (int64_t channel = 0; channel < in.channels; ++channel) {
      Vec grad_bias{};
      for (int64_t lane = 0; lane < count; ++lane) {
        const int64_t start = ((begin + lane) * in.channels + channel) * out_area;
        const float scale = in.scale(begin + lane, channel);
        Vec sum{};
        for (int64_t at = 0; at < out_area; at += kLanes) {
          const Vec value =
              grad_preactivation(in.activation, load(op.features + start + at, out_area - at),
                                 load(op.grad_features + start + at, out_area - at), scale);
          store(grad_rows + lane * stride + at, value);
          sum += value;
        }
        grad_bias += sum;
      }
      grad_filters[filter_size + channel] = sum_lanes(grad_bias);
      rows_to_lanes(grad_rows, count, out_area, stride, maps[2 * worker + 1]);

      for (int64_t tap = 0; tap < taps; ++tap) {
        Vec total{};
        for (int64_t y = 0; y < rows; ++y) {
          const Pixel* window = image + (y + tap / size) * in.width + tap % size;
          Vec sum{};
          for (int64_t x = 0; x < cols; ++x) sum += grad[y * cols + x] * window[x];
          total += sum;
        }
        grad_filters[channel * taps + tap] = sum_lanes(total);
      }
      for (int64_t y = 0; y < rows; ++y) {
        __builtin_memcpy(frame + (y + size - 1) * frame_width + size - 1, grad + y * cols,
                         cols * sizeof(Vec));
      }
      slide(flipped + channel * taps, size, frame, frame_width, in.height, in.width,
            [&](int64_t at, Vec sum) { grad_image[at] += sum; });
    }
    lanes_to_rows(images[2 * worker + 1], count, area, op.grad_images + begin * area, area);
  });
  sum_slices(partial, tasks, 0, filter_size, op.grad_filters);
  sum_slices(partial, tasks, filter_size, in.channels, op.grad_bias);
}

}  // namespace rhkh::RHKH_ISA
