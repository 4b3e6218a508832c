#include "ops/survey.h"

#include "cpu/best_candidates.h"

namespace rhkh::RHKH_ISA {
namespace {

// How the answers of one vector of queries stand among the rivals that have been seen so far.
struct Standing {
  Vec target{}, peak = splat(-kInfinity), mass{};  // the mass is the sum of e^(score - peak)
  Ints above{}, level{};

  void add(const float* scores, int64_t rows, int64_t stride) {
    Vec top = peak;
    Ints higher{}, equal{};
    for (int64_t row = 0; row < rows; ++row) {
      const Vec score = load(scores + row * stride);
      higher -= score > target;
      equal -= score == target;
      top = score > top ? score : top;
    }
    const Vec base = top > -kInfinity ? top : Vec{};
    Vec sum = mass * exp(peak - base);
    for (int64_t row = 0; row < rows; ++row) sum += exp(load(scores + row * stride) - base);
    above += higher;
    level += equal;
    peak = top;
    mass = sum;
  }
};

// A block's lists, sorted by the tile of scores that each item falls in. A tile is one chunk of
// candidates for one vector of queries.
class Tiles {
 public:
  struct Item {
    int32_t row, lane;
    float value;
  };

  struct Scratch {
    Scratch(const Launch& launch, const ScoreStream& stream, const CandidateLists& lists,
            int64_t tiles)
        : ends(launch, stream.workers(), tiles + 1),
          items(launch, stream.workers(), stream.most_items(lists) + kQueryBlock) {}
    Slices<int64_t> ends;
    Slices<Item> items;
  };

  static constexpr int64_t kVectors = kQueryBlock / kLanes;

  // If `more` is given, it holds one more id for each query's list, or -1.
  Tiles(const Scratch& scratch, int64_t tiles, const ScoreStream::Block& block,
        const CandidateLists& lists, const float* values, const int64_t* more = nullptr)
      : ends_(scratch.ends[block.worker()]), items_(scratch.items[block.worker()]) {
    const auto each_item = [&](const auto& body) {
      for (int32_t lane = 0; lane < block.count; ++lane) {
        const int64_t query = block.first + lane;
        if (more && more[query] >= 0) body(lane, more[query], 0);
        if (!lists.offsets) continue;
        for (int64_t i = lists.offsets[query]; i < lists.offsets[query + 1]; ++i) {
          body(lane, lists.ids[i], values ? values[i] : 0);
        }
      }
    };
    for (int64_t tile = 0; tile <= tiles; ++tile) ends_[tile] = 0;
    each_item([&](int32_t lane, int64_t id, float) { ++ends_[tile_of(lane, id) + 1]; });
    for (int64_t tile = 0; tile < tiles; ++tile) ends_[tile + 1] += ends_[tile];
    each_item([&](int32_t lane, int64_t id, float value) {
      items_[ends_[tile_of(lane, id)]++] = {static_cast<int32_t>(id % kChunk), lane % kLanes,
                                            value};
    });
  }

  static int64_t tile_of(int64_t lane, int64_t id) {
    return id / kChunk * kVectors + lane / kLanes;
  }

  Item* begin(int64_t tile) const { return items_ + (tile ? ends_[tile - 1] : 0); }
  Item* end(int64_t tile) const { return items_ + ends_[tile]; }

  // Calls body() while the tile's listed scores are -inf.
  template <class Body>
  void without(int64_t tile, float* scores, int64_t stride, const Body& body) const {
    for (Item* item = begin(tile); item < end(tile); ++item) {
      item->value = scores[item->row * stride + item->lane];
      scores[item->row * stride + item->lane] = -kInfinity;
    }
    body();
    for (Item* item = end(tile); item-- > begin(tile);) {  // backwards, since an id may repeat
      scores[item->row * stride + item->lane] = item->value;
    }
  }

 private:
  int64_t* ends_;
  Item* items_;
};

}  // namespace

void run(Tag, const Survey& op, const Launch& launch) {
  const auto &excluded = op.adjustments.excluded, &shifted = op.adjustments.shifted;
  const float* shifts = op.adjustments.shifts;
  const ScoreStream stream(op.scores, {}, launch);
  const int64_t tiles = divide_up(op.scores.candidates, kChunk) * Tiles::kVectors;
  const Tiles::Scratch scratch[] = {{launch, stream, excluded, tiles},
                                    {launch, stream, shifted, tiles},
                                    {launch, stream, op.skipped, tiles}};
  stream.each_block([&](ScoreStream::Block& block) {
    const Tiles no_rivals(scratch[0], tiles, block, excluded, nullptr, op.answers);
    const Tiles moved(scratch[1], tiles, block, shifted, shifts);
    const Tiles skipped(scratch[2], tiles, block, op.skipped, nullptr);
    BestCandidates best(block, op.k, op.top_scores, op.top_ids);
    Standing with_shifts[Tiles::kVectors], plain[Tiles::kVectors];
    for (int64_t lane = 0; lane < block.count; ++lane) {
      const int64_t query = block.first + lane, v = lane / kLanes, i = lane % kLanes;
      const int64_t answer = greater(op.answers[query], 0);
      plain[v].target[i] = block.score(answer, v * kLanes)[i];
      with_shifts[v].target[i] = shifted_score(plain[v].target[i], op.adjustments, query, answer);
    }

    block.scan([&](int64_t lane, int64_t first, int64_t rows, float* scores, int64_t stride) {
      const int64_t v = lane / kLanes, tile = Tiles::tile_of(lane, first);
      if (shifted.offsets) {
        no_rivals.without(tile, scores, stride, [&] { plain[v].add(scores, rows, stride); });
      }
      for (const Tiles::Item* item = moved.begin(tile); item < moved.end(tile); ++item) {
        scores[item->row * stride + item->lane] += item->value;
      }
      no_rivals.without(tile, scores, stride, [&] { with_shifts[v].add(scores, rows, stride); });
      skipped.without(tile, scores, stride, [&] { best.offer(lane, first, rows, scores, stride); });
    });

    best.finish();
    for (int64_t lane = 0; lane < block.count; ++lane) {
      const int64_t query = block.first + lane, v = lane / kLanes, i = lane % kLanes;
      for (int64_t side = 0; side < 2; ++side) {
        const Standing& standing = side && shifted.offsets ? plain[v] : with_shifts[v];
        int64_t* ranks = op.ranks + 2 * (2 * query + side);
        float* levels = op.levels + 3 * (2 * query + side);
        ranks[0] = int64_t{1} + standing.above[i];
        ranks[1] = ranks[0] + standing.level[i];
        levels[0] = op.answers[query] < 0 ? -kInfinity : standing.target[i];
        levels[1] = standing.peak[i];
        levels[2] = standing.peak[i] + __builtin_logf(standing.mass[i]);
        if (op.answers[query] < 0) ranks[0] = ranks[1] = 0;
        if (!block.is_finite(lane)) ranks[0] = ranks[1] = kNotFinite;
      }
    }
  });
}

}  // namespace rhkh::RHKH_ISA
