#include "worker/model/layers/workspace.h"

#include <algorithm>

#include "common/base/ceil_div.h"

namespace reprise {
namespace {

int64_t Aligned(int64_t bytes) { return AlignUp(bytes, 256); }

int64_t TableBytes(const Rotary& rotary, int positions) {
  return Aligned(int64_t{sizeof(float)} * positions * rotary.dim);
}

}  // namespace

int64_t Workspace::Bytes(const Needs& needs, int rows, int positions) {
  int64_t bytes = 0;
  for (const auto& [name, row_bytes] : needs.scratch_row_bytes) bytes += Aligned(rows * row_bytes);
  for (const Rotary& rotary : needs.rotaries) bytes += TableBytes(rotary, positions);
  return bytes;
}

StatusOr<Workspace> Workspace::Allocate(Backend& backend, const Needs& needs, int rows,
                                        int positions) {
  Workspace workspace;
  ASSIGN_OR_RETURN(workspace.memory_, backend.Allocate(Bytes(needs, rows, positions)));
  std::byte* next = workspace.memory_.get();
  for (const auto& [name, row_bytes] : needs.scratch_row_bytes) {
    workspace.arrays_.emplace(name, next);
    next += Aligned(rows * row_bytes);
  }
  for (const Rotary& rotary : needs.rotaries) {
    const std::vector<float> table = MakeRotaryTable(rotary.rope, rotary.dim, positions);
    RETURN_IF_ERROR(backend.CopyToDevice(std::as_bytes(std::span(table)), next));
    workspace.tables_.emplace_back(rotary, reinterpret_cast<const float*>(next));
    next += TableBytes(rotary, positions);
  }
  return workspace;
}

const float* Workspace::TableOf(const Rotary& rotary) const {
  const auto table = std::ranges::find(tables_, rotary, &std::pair<Rotary, const float*>::first);
  REPRISE_CHECK(table != tables_.end());
  return table->second;
}

}  // namespace reprise
