// A step as kernels read it. Counts live in device memory, so a recorded graph serves any step.
#pragma once

#include <cstdint>

#include "kernels/contract/step_plan.h"

namespace reprise::cuda {

template <typename T>
struct DeviceSpan {
  const T* data = nullptr;
  int size = 0;
};

struct RowView {
  TokenId token = 0;  // Or a PreviousPick, or kLoggedToken.
  int32_t position = 0;
  int32_t page = 0;        // In the first table.
  int32_t first_page = 0;  // Of its sequence's table, in StepView::pages.
};

struct OutputView {
  StepOutput request;
  int32_t row = 0;
  int32_t first_page = 0;
};

// Consecutive tokens of one sequence against a range of its keys, or tokens of several sequences
// against keys that they share. Each KV head is a job of its own, whose query rows are the tokens'
// heads of that group: row = token * group + head.
//
// Shared keys may end inside a span. That span is left open in its slot, where a decode task
// takes it up.
struct AttentionTask {
  int32_t first_row = 0;
  int32_t tokens = 0;
  int32_t first_position = 0;  // The last that its first token sees.
  int32_t first_page = 0;
  int32_t key_begin = 0;
  int32_t key_end = 0;
  int32_t old_keys = 0;  // Keys below this were written by earlier steps.
  // -1 if the task has all the tokens' keys. Otherwise it has one span, and the result for its
  // token i goes to partial slot first_slot + i * slots_per_token.
  int32_t first_slot = -1;
  int32_t slots_per_token = 0;
  // Not -1 if the keys are shared. Token i is then the row of merge first_merge + i, and
  // `first_slot` counts from that merge's.
  int32_t first_merge = -1;
  bool resumes = false;  // It takes up an open span.
};

// A row whose spans ran apart, into consecutive partial slots.
struct SpanMerge {
  int32_t row = 0;
  int32_t first_slot = 0;
  int32_t spans = 0;
};

// Prefill tasks that run together, on pages that are widened from FP8 for them.
struct WideningWave {
  int32_t first_task = 0;
  int32_t tasks = 0;
  int32_t first_source = 0;
  int32_t pages = 0;
};

inline constexpr int kMaxAttentionShapes = 4;

// For all layers of one shape. Tasks that resume a span come last, and otherwise the longest first.
struct AttentionTasks {
  DeviceSpan<AttentionTask> decode;
  DeviceSpan<AttentionTask> prefill;
  DeviceSpan<SpanMerge> merges;
  // The rest is for FP8. For each page of a wave, its source is an entry of the layer's page table.
  DeviceSpan<WideningWave> waves;
  DeviceSpan<int32_t> widened_sources;
  DeviceSpan<int32_t> widened_tables;  // What the prefill tasks' `first_page` then counts in.
};

inline constexpr int kAdapterTileRows = 8;

// Rows of a product's x that have one adapter, wherever they lie.
struct AdapterTile {
  int32_t adapter = kNoAdapter;
  int32_t count = 0;
  int32_t rows[kAdapterTileRows] = {};
};

// Every real row is in one, unless the step has no adapter at all.
struct AdapterTiles {
  DeviceSpan<AdapterTile> all;
  int32_t adapted = 0;  // So many come first. The rest have kNoAdapter.
};

struct RecurrentView {
  RecurrentSequence sequence;
  int32_t first_block = 0;  // Of those from its run's start on, among all of the step's.
};

struct StepView {
  DeviceSpan<RowView> rows;
  DeviceSpan<OutputView> outputs;
  DeviceSpan<int32_t> pages;
  DeviceSpan<LogitBias> biases;
  AttentionTasks attention[kMaxAttentionShapes];  // As in LayerShapes.
  DeviceSpan<RecurrentView> recurrent;            // The longest first.
  DeviceSpan<int32_t> delta_blocks;               // For each block, its sequence in `recurrent`.
  DeviceSpan<StateAt> state_saves;
  DeviceSpan<int32_t> state_pages;
  DeviceSpan<uint32_t> masks;  // They come late, so only the sampler may read them. Its size is 0.
  int32_t table_stride = 0;    // In `pages`.
  AdapterTiles adapted_rows;
  AdapterTiles adapted_outputs;  // For products after GatherOutputs.
};

}  // namespace reprise::cuda
