#pragma once

#include <memory>

#include "kernels/host/host_operations.h"

namespace reprise {

// A block is its keys, token by token, and then its values.
inline int ReferenceKvIndex(const KvLayout& layout, KvPart part, int slot, int dim) {
  return ((part == KvPart::kKey ? 0 : layout.page_tokens) + slot) * layout.attention.head_dim + dim;
}

// Every sum has one fp32 accumulator and takes its terms in ascending order.
std::unique_ptr<HostOperations> MakeReferenceOperations(const ProgramSpec& spec);

}  // namespace reprise
