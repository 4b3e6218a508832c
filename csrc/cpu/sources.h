// Reads the links of all sources of evidence.
#pragma once

#include "cpu/lists.h"

namespace rhkh::RHKH_ISA {

inline int64_t links_of(const Sources& sources, int64_t query) {
  int64_t total = 0;
  for (int64_t s = 0; s < sources.count; ++s) total += sources.list[s].links.sizes[query];
  return total;
}

inline int64_t most_links(const Sources& sources) {
  int64_t most = 0;
  for (int64_t query = 0; query < sources.queries; ++query) {
    most = greater(most, links_of(sources, query));
  }
  return most;
}

// Calls body(link, its term) for each of a query's links.
template <class Body>
void each_term(const Source& source, int64_t query, const Body& body) {
  const Link* links = source.links.items + source.links.starts[query];
  for (int64_t i = 0, size = source.links.sizes[query]; i < size; ++i) {
    __builtin_prefetch(source.tables[0].row(links[lesser(i + 2 * kAhead, size - 1)].keys[0]));
    body(links[i], source.term(links[i]));
  }
}

}  // namespace rhkh::RHKH_ISA
