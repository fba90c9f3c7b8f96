#include "worker/verify/attention_check.h"

#include <array>
#include <map>

#include "worker/verify/attention_rig.h"

namespace reprise {
namespace {

constexpr std::array kCheckedBoundaries = {128, 256, 512, 768, 1024, 1536, 2048, 4096, 5120};

using RowsByPosition = std::map<int, std::vector<Bf16>>;

// A position's first result is recorded in `expected`, and every later one must equal it.
Status CheckStep(AttentionRig& rig, std::span<const StepSequence> pieces,
                 RowsByPosition& expected) {
  ASSIGN_OR_RETURN(const std::vector<std::vector<Bf16>> rows, rig.Run(pieces));
  auto row = rows.begin();
  for (const StepSequence& piece : pieces) {
    for (int i = 0; i < piece.rows; ++i, ++row) {
      if (expected.try_emplace(piece.first_position + i, *row).first->second == *row) continue;
      return DataLoss("attention at position {} differs in a step of {} sequences of {} rows",
                      piece.first_position + i, pieces.size(), piece.rows);
    }
  }
  return OkStatus();
}

Status CheckRig(AttentionRig& rig) {
  RowsByPosition expected;
  std::vector<StepSequence> windows;
  std::vector<StepSequence> single_rows;
  for (const int boundary : rig.boundaries()) {
    windows.push_back(AttentionRig::Around(boundary));
    RETURN_IF_ERROR(CheckStep(rig, {&windows.back(), 1}, expected));
    single_rows.push_back({.first_position = boundary - 1, .rows = 1});
    single_rows.push_back({.first_position = boundary, .rows = 1});
  }
  RETURN_IF_ERROR(CheckStep(rig, windows, expected));
  RETURN_IF_ERROR(CheckStep(rig, single_rows, expected));
  for (const StepSequence& row : single_rows) RETURN_IF_ERROR(CheckStep(rig, {&row, 1}, expected));
  return OkStatus();
}

}  // namespace

Status CheckAttention(Backend& backend, const LayerShapes& shapes, int page_tokens) {
  ASSIGN_OR_RETURN(const auto rigs,
                   AttentionRig::ForEachShape(backend, shapes, kCheckedBoundaries, page_tokens));
  for (const auto& rig : rigs) RETURN_IF_ERROR(CheckRig(*rig));
  return OkStatus();
}

}  // namespace reprise
