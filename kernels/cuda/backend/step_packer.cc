#include "kernels/cuda/backend/step_packer.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "kernels/contract/token_mask.h"
#include "kernels/cuda/ops/recurrent/delta.h"
#include "kernels/cuda/runtime/queue.h"

namespace reprise::cuda {
namespace {

constexpr int kArrayAlignment = 16;
constexpr int kArrays = CeilDiv(sizeof(StepView), sizeof(DeviceSpan<int>));

std::vector<RowView> RowViews(const StepPlan& plan, int page_tokens) {
  std::vector<RowView> rows;
  rows.reserve(plan.tokens.size());
  for (const StepSequence& sequence : plan.sequences) {
    for (int i = 0; i < sequence.rows; ++i) {
      const int position = sequence.first_position + i;
      rows.push_back({plan.tokens[rows.size()], position,
                      plan.pages[sequence.first_page + position / page_tokens],
                      sequence.first_page});
    }
  }
  return rows;
}

std::vector<OutputView> OutputViews(const StepPlan& plan) {
  const std::vector<int32_t> rows = OutputRows(plan);
  std::vector<OutputView> outputs;
  outputs.reserve(rows.size());
  for (const StepOutput& output : plan.outputs) {
    outputs.push_back({output, rows[outputs.size()], plan.sequences[output.sequence].first_page});
  }
  return outputs;
}

// `adapters` has one for each row.
std::vector<AdapterTile> TilesOf(const std::vector<int32_t>& adapters) {
  std::vector<int32_t> rows(adapters.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, std::greater(), [&](int32_t row) { return adapters[row]; });
  std::vector<AdapterTile> tiles;
  for (const int32_t row : rows) {
    if (tiles.empty() || tiles.back().adapter != adapters[row] ||
        tiles.back().count == kAdapterTileRows) {
      tiles.push_back({.adapter = adapters[row]});
    }
    tiles.back().rows[tiles.back().count++] = row;
  }
  return tiles;
}

struct RecurrentViews {
  std::vector<RecurrentView> sequences;
  std::vector<int32_t> blocks;

  explicit RecurrentViews(const StepPlan& plan) {
    const auto blocks_of = [](const RecurrentSequence& sequence) {
      return CeilDiv(sequence.end - sequence.run.start.position, kStateBlock);
    };
    std::vector<RecurrentSequence> sorted = RecurrentSequences(plan);
    std::ranges::sort(sorted, std::ranges::greater(), blocks_of);
    for (const RecurrentSequence& sequence : sorted) {
      const auto index = static_cast<int32_t>(sequences.size());
      sequences.push_back({sequence, static_cast<int32_t>(blocks.size())});
      blocks.insert(blocks.end(), blocks_of(sequence), index);
    }
  }

  static int64_t MostBytes(const ProgramSpec& spec) {
    if (spec.state_pages == 0) return 0;
    return spec.max_sequences * (sizeof(RecurrentView) + kMostSavedStates * sizeof(StateAt)) +
           (MostDeltaBlocks(spec) + MostStatePages(spec)) * sizeof(int32_t);
  }
};

}  // namespace

int64_t PackedStepBytes(const ProgramSpec& spec, const AttentionPlanner& planner) {
  const size_t table_bytes = CeilDiv(spec.max_context, spec.page_tokens) * sizeof(int32_t);
  const size_t tiles = spec.adapter_bytes > 0 ? spec.max_rows + spec.most_outputs() : 0;
  return static_cast<int64_t>(sizeof(StepView) + kArrays * kArrayAlignment +
                              spec.max_rows * sizeof(RowView) + tiles * sizeof(AdapterTile) +
                              spec.most_outputs() * sizeof(OutputView) +
                              spec.max_outputs * sizeof(LogitBias) * kMaxLogitBiases +
                              spec.max_outputs * sizeof(uint32_t) * MaskWords(spec.vocabulary) +
                              spec.max_sequences * table_bytes * spec.tables + planner.max_bytes() +
                              RecurrentViews::MostBytes(spec));
}

int64_t PackStep(const StepPlan& plan, const AttentionPlan& attention, const ProgramSpec& spec,
                 std::byte* host, const std::byte* device) {
  size_t size = sizeof(StepView);
  const auto append = [&]<typename T>(const std::vector<T>& array) {
    const size_t start = (size + kArrayAlignment - 1) / kArrayAlignment * kArrayAlignment;
    std::ranges::copy(std::as_bytes(std::span(array)), host + start);
    size = start + array.size() * sizeof(T);
    return DeviceSpan<T>{reinterpret_cast<const T*>(device + start),
                         static_cast<int>(array.size())};
  };
  StepView view = {.rows = append(RowViews(plan, spec.page_tokens)),
                   .outputs = append(OutputViews(plan)),
                   .pages = append(plan.pages),
                   .biases = append(plan.biases),
                   .table_stride = TableStride(plan, spec)};
  for (AttentionTasks* tasks = view.attention; const TaskLists& lists : attention.by_shape) {
    *tasks++ = {append(lists.decode),           append(lists.prefill),
                append(lists.merges),           append(lists.widening.waves),
                append(lists.widening.sources), append(lists.widening.tables)};
  }
  if (HasAdapters(plan)) {
    const auto append_tiles = [&](const std::vector<AdapterTile>& tiles) -> AdapterTiles {
      const auto first_without = std::ranges::find(tiles, kNoAdapter, &AdapterTile::adapter);
      return {append(tiles), static_cast<int32_t>(first_without - tiles.begin())};
    };
    view.adapted_rows = append_tiles(TilesOf(AdaptersOfRows(plan)));
    view.adapted_outputs = append_tiles(TilesOf(AdaptersOfOutputs(plan)));
  }
  const RecurrentViews recurrent(plan);
  view.recurrent = append(recurrent.sequences);
  view.delta_blocks = append(recurrent.blocks);
  view.state_saves = append(plan.states.saves);
  view.state_pages = append(plan.states.pages);
  view.masks = append(std::vector<uint32_t>());
  std::memcpy(host, &view, sizeof view);
  return static_cast<int64_t>(size);
}

}  // namespace reprise::cuda
