#pragma once

#include <cstdint>

#include "kernels/contract/delta.h"

namespace reprise {

// Finds the recorded rows of one key head of one sequence, on a host or a GPU. A `column` is a
// multiple of DeltaShape::kColumnMultiple, and only so many are sure to lie together from there.
struct DeltaRows {
  const DeltaLayer& layer;
  const RecurrentSequence& sequence;
  const int32_t* pages;  // StatePlan::pages.
  int head;

  // The gates of the head's results, for a position of the step.
  REPRISE_HOST_DEVICE const Bf16* Gates(int position) const {
    return layer.x.data + RowOf(position) * layer.x.columns +
           layer.shape.key_heads * layer.shape.channels() + head * layer.shape.values();
  }

  // For a position from kEarlierRows before the run's start to its end. Null stands for zeros.
  REPRISE_HOST_DEVICE const Bf16* Find(int position, int column) const {
    const StateAt start = sequence.run.start;
    if (position < 0) return nullptr;
    if (position < start.position) return Earlier(start, position, column);
    if (position < sequence.first_position) return Recent(position, column);
    const int channels = layer.shape.channels();
    if (column < channels) {
      return layer.x.data + RowOf(position) * layer.x.columns + head * channels + column;
    }
    const int rates = column == channels ? head : layer.shape.key_heads + head;
    return layer.rates.data + RowOf(position) * layer.rates.columns +
           rates * DeltaShape::kRateColumns;
  }

  REPRISE_HOST_DEVICE Bf16* Earlier(StateAt state, int position, int column) const {
    const int row = position - state.position + kEarlierRows;
    return At(state.first_page, layer.cache.earlier_rows, row, column);
  }

  REPRISE_HOST_DEVICE Bf16* Recent(int position, int column) const {
    return At(sequence.run.first_recent_page, layer.cache.recent_rows, position % kRecentRows,
              column);
  }

  // The first of the step's positions that no later one displaces from the recent rows.
  REPRISE_HOST_DEVICE int FirstToRecord() const {
    const int first = sequence.end - kRecentRows;
    return first > sequence.first_position ? first : sequence.first_position;
  }

  REPRISE_HOST_DEVICE int64_t RowOf(int position) const {
    return sequence.first_row + position - sequence.first_position;
  }

  REPRISE_HOST_DEVICE Bf16* At(int first_page, uint32_t offset, int row, int column) const {
    offset += row * layer.shape.recorded_bytes() + column * int{sizeof(Bf16)};
    return layer.cache.memory.At<Bf16>(pages + first_page, head, offset);
  }
};

}  // namespace reprise
