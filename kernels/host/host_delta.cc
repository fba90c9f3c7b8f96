#include "kernels/host/host_delta.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/numerics/gates.h"

namespace reprise {
namespace {

constexpr int kRunOfColumns = DeltaShape::kColumnMultiple;

float SumOfSquares(std::span<const float> values) {
  float sum = 0;
  for (const float value : values) sum += value * value;
  return sum;
}

void ScaleToLength(float length, std::span<float> values) {
  const float factor = length / std::sqrt(SumOfSquares(values) + kUnitLengthEpsilon);
  for (float& value : values) value *= factor;
}

class HeadRun {
 public:
  HeadRun(const DeltaRoutines& routines, const DeltaRows& rows)
      : routines_(routines),
        rows_(rows),
        shape_(rows.layer.shape),
        weights_(rows.layer.weights),
        matrices_(shape_.group * shape_.key_dim * shape_.value_dim),
        window_(kConvolutionTaps * shape_.recorded_columns()),
        channels_(shape_.channels()),
        result_(shape_.value_dim),
        gates_(shape_.value_dim) {
    const auto add_taps = [&](const Bf16* taps, int channels) {
      const int count = channels * kConvolutionTaps;
      taps_.insert(taps_.end(), taps + rows.head * count, taps + (rows.head + 1) * count);
    };
    add_taps(weights_.query_taps, shape_.key_dim);
    add_taps(weights_.key_taps, shape_.key_dim);
    add_taps(weights_.value_taps, shape_.values());

    const StateAt start = rows.sequence.run.start;
    if (start.position == 0) return;
    ForEachPiece(start, [](std::byte* stored, std::span<std::byte> own) {
      std::memcpy(own.data(), stored, own.size());
    });
    for (int position = start.position - kEarlierRows; position < start.position; ++position) {
      Read(position);
    }
  }

  // The rows before `state` are the last that were taken in.
  void Save(StateAt state) {
    ForEachPiece(state, [](std::byte* stored, std::span<std::byte> own) {
      std::memcpy(stored, own.data(), own.size());
    });
    for (int position = state.position - kEarlierRows; position < state.position; ++position) {
      for (int column = 0; column < shape_.recorded_columns(); column += kRunOfColumns) {
        std::copy_n(WindowRow(position) + column, kRunOfColumns,
                    rows_.Earlier(state, position, column));
      }
    }
  }

  void TakeIn(int position, Matrix<Bf16> out) {
    Read(position);
    Convolve(position);
    const auto [key_heads, group, key_dim, value_dim] = shape_;
    const std::span<float> all = channels_;
    ScaleToLength(1.0F / std::sqrt(static_cast<float>(key_dim)), all.first(key_dim));
    ScaleToLength(1.0F, all.subspan(key_dim, key_dim));
    const Bf16* const rates = WindowRow(position) + shape_.channels();
    for (int member = 0; member < group; ++member) {
      const int head = rows_.head * group + member;
      const float rate =
          ToFloat(rates[DeltaShape::kRateColumns + member]) + weights_.rate_biases[head];
      routines_.update({.query = all.first(key_dim),
                        .key = all.subspan(key_dim, key_dim),
                        .value = all.subspan(2 * key_dim + member * value_dim, value_dim),
                        .decay = Exp2(Log2OfDecay(weights_.log_rates[head], rate)),
                        .beta = Sigmoid(ToFloat(rates[member]))},
                       &matrices_[member * key_dim * value_dim], result_.data());
      if (position < rows_.sequence.first_position) continue;
      Finish(rows_.Gates(position) + member * value_dim,
             out.Row(rows_.RowOf(position)) + head * value_dim);
    }
  }

 private:
  template <typename Visit>
  void ForEachPiece(StateAt state, const Visit& visit) {
    const StateMemory& memory = rows_.layer.cache.memory;
    uint32_t offset = rows_.layer.cache.matrices;
    for (std::span<std::byte> left = std::as_writable_bytes(std::span(matrices_)); !left.empty();) {
      const size_t bytes =
          std::min<size_t>(left.size(), memory.piece_bytes - offset % memory.piece_bytes);
      visit(memory.At<std::byte>(rows_.pages + state.first_page, rows_.head, offset),
            left.first(bytes));
      left = left.subspan(bytes);
      offset += bytes;
    }
  }

  Bf16* WindowRow(int position) {
    return &window_[(position + kConvolutionTaps) % kConvolutionTaps * shape_.recorded_columns()];
  }

  void Read(int position) {
    for (int column = 0; column < shape_.recorded_columns(); column += kRunOfColumns) {
      std::copy_n(rows_.Find(position, column), kRunOfColumns, WindowRow(position) + column);
    }
  }

  void Convolve(int position) {
    std::ranges::fill(channels_, 0.0F);
    for (int tap = 0; tap < kConvolutionTaps; ++tap) {
      const Bf16* const row = WindowRow(position - kEarlierRows + tap);
      for (size_t i = 0; i < channels_.size(); ++i) {
        channels_[i] += ToFloat(taps_[i * kConvolutionTaps + tap]) * ToFloat(row[i]);
      }
    }
    routines_.silu(channels_);
  }

  void Finish(const Bf16* gates, Bf16* out) {
    std::transform(gates, gates + shape_.value_dim, gates_.begin(), ToFloat);
    routines_.silu(gates_);
    const float mean = SumOfSquares(result_) / static_cast<float>(shape_.value_dim);
    const float scale = 1.0F / std::sqrt(mean + weights_.norm.epsilon);
    for (int i = 0; i < shape_.value_dim; ++i) {
      out[i] = ToBf16(result_[i] * scale * ToFloat(weights_.norm.gain[i]) * gates_[i]);
    }
  }

  const DeltaRoutines& routines_;
  const DeltaRows& rows_;
  const DeltaShape& shape_;
  const DeltaWeights& weights_;
  std::vector<Bf16> taps_;
  std::vector<float> matrices_;
  std::vector<Bf16> window_;  // The latest recorded rows, a position's at its remainder.
  std::vector<float> channels_;
  std::vector<float> result_;
  std::vector<float> gates_;
};

}  // namespace

void ApplyDeltaRuleToHead(const DeltaRoutines& routines, const StatePlan& plan,
                          const DeltaRows& rows, Matrix<Bf16> out) {
  const RecurrentSequence& sequence = rows.sequence;
  HeadRun run(routines, rows);
  int position = sequence.run.start.position;
  for (const StateAt save :
       std::span(plan.saves).subspan(sequence.run.first_save, sequence.run.saves)) {
    while (position < save.position) run.TakeIn(position++, out);
    run.Save(save);
  }
  while (position < sequence.end) run.TakeIn(position++, out);

  for (position = rows.FirstToRecord(); position < sequence.end; ++position) {
    for (int column = 0; column < rows.layer.shape.recorded_columns(); column += kRunOfColumns) {
      std::copy_n(rows.Find(position, column), kRunOfColumns, rows.Recent(position, column));
    }
  }
}

}  // namespace reprise
