#include "ops/peer_evidence.h"

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

class alignas(64) Walker {
 public:
  Walker(const PeerEvidence& op, LinkWriter& writer, const Launch& launch)
      : op_(op),
        writer_(writer),
        max_peers_(kMaxPeerPositions * op.width * op.width),
        peers_(launch.scratch<Peer>(max_peers_)),
        votes_(launch.scratch<Votes>(op.links.room)),
        queue_(launch, max_peers_),
        met_(launch, max_peers_),
        links_(launch, op.links.room) {}

  void walk(int64_t number) {
    const Query& query = op_.queries.list[number];
    links_.restart(op_.links.room);
    if (query.key >= 0) read_answers(find_peers(query));
    Link* out = writer_.claim(number, links_.size());
    for (int32_t i = 0; i < links_.size(); ++i) {
      const auto [entity, position, likeness] = votes_[i];
      const float features[] = {static_cast<float>(__builtin_log1p(100 * likeness)),
                                static_cast<float>(__builtin_sqrt(likeness))};
      out[i] = {entity,
                {static_cast<uint32_t>(pair_hash(query.slot, position)), 0},
                {features[0], features[1]}};
    }
  }

 private:
  struct Votes {
    int32_t entity, position;
    double likeness;
  };

  struct Peer {
    int64_t query;
    int32_t position, shared;
  };

  int64_t answers(int64_t query) const {
    return op_.index.offsets[query + 1] - op_.index.offsets[query];
  }
  int64_t sampled(int64_t query) const { return lesser(answers(query), op_.width); }
  const int64_t* places(int64_t query) const { return op_.index.places + op_.index.offsets[query]; }

  // Gives the place of the nth position of a fact, not counting the one at `skipped`. A false
  // match of keys could lead out of the fact, but not out of the index.
  int64_t nth_other(int64_t skipped, int64_t nth) const {
    const int64_t position = op_.index.positions[skipped];
    return lesser(skipped - position + nth + (nth >= position), op_.index.size - 1);
  }

  // Take a fact that answers the query, and open one of its given positions instead. The other
  // facts that answer that query also hold the first answer, and there they answer a peer.
  // Gives the number of the query's own answers that were compared.
  int64_t find_peers(const Query& query) {
    const int64_t* asked = op_.index.asked;
    const int64_t own = sampled(query.key);
    const int32_t positions = lesser(query.end - query.begin - 1, kMaxPeerPositions);
    const int64_t* hidden = op_.fact_offsets + query.hidden;
    const auto is_hidden = [&](int64_t place) {
      return query.hidden >= 0 && hidden[0] <= place && place < hidden[1];
    };
    met_.restart(positions * own * op_.width);
    for (int32_t position = 0; position < positions; ++position) {
      for (int64_t i = 0; i < own; ++i) {
        const int64_t answer = places(query.key)[i], given = nth_other(answer, position);
        if (is_hidden(answer) || op_.index.positions[given] >= kMaxPeerPositions) continue;
        const int64_t nth = op_.index.positions[answer] - (answer > given);
        const int64_t* others = places(asked[given]);
        for (int64_t j = 0, count = sampled(asked[given]); j < count; ++j) {
          const int64_t peer = asked[nth_other(others[j], nth)];
          if (peer == query.key) continue;
          const auto meet = [&](int32_t fresh) { peers_[fresh] = {peer, position, 0}; };
          ++peers_[met_.add(peer, meet)].shared;
        }
      }
    }
    int64_t compared = own;
    for (int64_t i = 0; i < own; ++i) compared -= is_hidden(places(query.key)[i]);
    return compared;
  }

  void read_answers(int64_t own) {
    const auto likeness_of = [&](int32_t i) {
      const double shared = peers_[i].shared, size = answers(peers_[i].query);
      return shared * shared * shared / (own * size * size);
    };
    queue_.restart(met_.size(), likeness_of);
    for (int64_t taken = 0, spent = 0; taken < op_.width && !queue_.empty(); ++taken) {
      const int32_t i = queue_.take();
      const Peer& peer = peers_[i];
      const double likeness = likeness_of(i);
      const int64_t* own_places = places(peer.query);
      for (int64_t j = 0, count = answers(peer.query); j < count; ++j) {
        if (++spent > op_.links.room) return;
        const int32_t entity = op_.index.entities[own_places[j]];
        const auto begin = [&](int32_t fresh) { votes_[fresh] = {entity, peer.position, 0}; };
        votes_[links_.add(entity * kMaxPeerPositions + peer.position, begin)].likeness += likeness;
      }
    }
  }

  const PeerEvidence& op_;
  LinkWriter& writer_;
  const int64_t max_peers_;
  Peer* peers_;
  Votes* votes_;
  Queue queue_;
  Numbering met_, links_;
};

}  // namespace

void run(Tag, const PeerEvidence& op, const Launch& launch) {
  LinkWriter writer(op.links);
  walk_queries<Walker>(op.queries.count, launch, op, writer);
}

}  // namespace rhkh::RHKH_ISA
