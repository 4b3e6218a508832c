// Checks the tensors of a FactIndex.
#pragma once

#include "bindings/call.h"
#include "ops/fact_index.h"

namespace rhkh {

inline const int64_t* id_list(Call& call, const char* name, const Tensor& tensor) {
  return call.dense<int64_t>(name, tensor, {tensor.size(0)});
}

inline FactIndex fact_index(Call& call, Tensor offsets, Tensor entities, Tensor slots,
                            Tensor member_offsets, Tensor members) {
  return {id_list(call, "fact offsets", offsets), id_list(call, "entities", entities),
          call.dense<int64_t>("slots", slots, {entities.size(0)}),
          id_list(call, "member offsets", member_offsets), id_list(call, "members", members)};
}

}  // namespace rhkh
