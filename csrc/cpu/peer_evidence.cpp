#include "ops/peer_evidence.h"

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {
namespace {

class alignas(64) Walker {
 public:
  Walker(const PeerEvidence& op, const Launch& launch)
      : op_(op),
        max_peers_(kMaxPeerPositions * op.width * op.width),
        peers_(launch.scratch<Peer>(max_peers_)),
        queue_(launch, max_peers_),
        met_(launch, max_peers_),
        links_(launch, op.links.room) {}

  void walk(int64_t number) {
    const OpenFact& query = op_.queries[number];
    links_.restart(op_.links.room);
    if (query.key >= 0) {
      find_peers(query);
      read_answers(number * op_.links.room, sampled(query.key));
    }
    op_.links.offsets[number + 1] = links_.size();
  }

 private:
  struct Peer {
    int64_t query;
    int32_t position, shared;
  };

  int64_t answers(int64_t query) const {
    return op_.index.offsets[query + 1] - op_.index.offsets[query];
  }
  int64_t sampled(int64_t query) const { return lesser(answers(query), op_.width); }
  const int64_t* places(int64_t query) const { return op_.index.places + op_.index.offsets[query]; }

  // Opening another position of a fact that answers the query leads to the peers' facts.
  void find_peers(const OpenFact& query) {
    const int64_t* asked = op_.index.asked;
    const int64_t open = query.open - query.begin, own = sampled(query.key);
    const int32_t positions = lesser(query.end - query.begin, kMaxPeerPositions);
    met_.restart(positions * own * op_.width);
    for (int32_t position = 0; position < positions; ++position) {
      for (int64_t i = 0; position != open && i < own; ++i) {
        const int64_t varied = asked[places(query.key)[i] + position - open];
        const int64_t* others = places(varied);
        for (int64_t j = 0, count = sampled(varied); j < count; ++j) {
          const int64_t peer = asked[others[j] + open - position];
          if (peer == query.key) continue;
          const auto meet = [&](int32_t fresh) { peers_[fresh] = {peer, position, 0}; };
          ++peers_[met_.add(peer, meet)].shared;
        }
      }
    }
  }

  void read_answers(int64_t start, int64_t own) {
    const Links& links = op_.links;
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
        if (++spent > links.room) return;
        const int64_t entity = op_.index.entities[own_places[j]];
        const int32_t link = links_.add(entity * kMaxPeerPositions + peer.position, [&](int32_t n) {
          links.candidates[start + n] = entity;
          links.keys[start + n] = peer.position;
          links.strengths[start + n] = 0;
        });
        links.strengths[start + link] += likeness;
      }
    }
  }

  const PeerEvidence& op_;
  const int64_t max_peers_;
  Peer* peers_;
  Queue queue_;
  Numbering met_, links_;
};

}  // namespace

void run(Tag, const PeerEvidence& op, const Launch& launch) {
  walk_queries<Walker>(op, launch);
  close_gaps(op.count, op.links);
}

}  // namespace rhkh::RHKH_ISA
