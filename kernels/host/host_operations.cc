#include "kernels/host/host_operations.h"

#include <algorithm>
#include <numeric>

#include "kernels/contract/token_mask.h"
#include "kernels/host/host_backend.h"
#include "kernels/host/top_ranks.h"
#include "kernels/numerics/gates.h"
#include "kernels/numerics/soft_cap.h"

namespace reprise {
namespace {

// The ranks of the experts in one row's chosen groups.
std::vector<uint64_t> RanksOfCandidates(const float* logits, const float* bias,
                                        const Routing& routing) {
  std::vector<uint64_t> groups(routing.groups);
  for (int group = 0; group < routing.groups; ++group) {
    // Most models have one group, which needs no score.
    groups[group] = routing.groups > 1 ? GroupRank(logits, bias, routing, group) : RankOf(0, 0);
  }
  const int size = routing.experts / routing.groups;
  std::vector<uint64_t> ranks;
  ranks.reserve(routing.experts);
  for (const int32_t group : IdsOfHighest(groups, routing.chosen_groups)) {
    for (int id = group * size; id < (group + 1) * size; ++id) {
      ranks.push_back(ExpertRank(logits[id], bias != nullptr ? bias[id] : 0, routing, id));
    }
  }
  return ranks;
}

}  // namespace

HostOperations::HostOperations(const ProgramSpec& spec) : spec_(spec) {
  if (const auto& latent = spec.shapes.latent; latent && !latent->selects_keys()) {
    all_keys_.resize(spec.max_context);
    std::iota(all_keys_.begin(), all_keys_.end(), latent->first_key);
  }
}

void HostOperations::Begin(const StepPlan& plan) {
  plan_ = &plan;
  table_stride_ = TableStride(plan, spec_);
  rows_.clear();
  for (const StepSequence& sequence : plan.sequences) {
    for (int i = 0; i < sequence.rows; ++i) {
      TokenId token = plan.tokens[rows_.size()];
      // PreviousPick undoes itself.
      if (token < 0 && token != kLoggedToken) token = picks_[PreviousPick(token)].token;
      rows_.push_back({token, sequence.first_position + i, &plan.pages[sequence.first_page]});
    }
  }
  output_rows_ = OutputRows(plan);
  adapters_ = HasAdapters(plan) ? AdaptersOfRows(plan) : std::vector<int32_t>();
  picks_.assign(plan.outputs.size(), Pick{});
}

void HostOperations::LogPicks(TokenId* token_log) const {
  for (int i = 0; i < outputs(); ++i) {
    const StepRow& row = rows_[output_rows_[i]];
    token_log[SlotOf(row, row.position + 1)] = picks_[i].token;
  }
}

void HostOperations::Embed(const Weight& table, TokenId first_token, TokenId* token_log,
                           Matrix<Bf16> out) {
  for (int i = 0; i < rows(); ++i) {
    const StepRow& row = rows_[i];
    TokenId& logged = token_log[SlotOf(row, row.position)];
    const TokenId token = row.token == kLoggedToken ? logged : row.token;
    logged = token < spec_.vocabulary ? token : 0;
    const int index = token - first_token;
    if (index >= 0 && index < table.spec().outputs) {
      static_cast<const HostWeight&>(table).ReadRow(index, out.Row(i));
    } else {
      std::fill_n(out.Row(i), out.columns, Bf16{});
    }
  }
}

void HostOperations::Scale(Matrix<Bf16> x, float factor) {
  for (Bf16& value : std::span(x.data, x.size())) value = ToBf16(ToFloat(value) * factor);
}

void HostOperations::AddParts(Parts parts, Matrix<Bf16> out) {
  for (int64_t i = 0; i < out.size(); ++i) {
    float sum = ToFloat(parts[0].data[i]);
    for (int part = 1; part < parts.count; ++part) sum += ToFloat(parts[part].data[i]);
    if (parts.bias != nullptr) sum = ToFloat(ToBf16(sum)) + ToFloat(parts.bias[i % out.columns]);
    out.data[i] = ToBf16(sum);
  }
}

void HostOperations::CopyColumns(Matrix<Bf16> x, int first, int count, Matrix<Bf16> out,
                                 int out_first) {
  for (int row = 0; row < x.rows; ++row) {
    std::copy_n(x.Row(row) + first, count, out.Row(row) + out_first);
  }
}

void HostOperations::CapLogits(Matrix<float> logits, float cap) {
  for (float& logit : std::span(logits.data, logits.size())) logit = SoftCapped(logit, cap);
}

void HostOperations::SpreadLogits(Matrix<float> logits, const int32_t* sources, Matrix<float> out) {
  for (int row = 0; row < out.rows; ++row) {
    std::transform(sources, sources + out.columns, out.Row(row), [&](int32_t source) {
      return source < 0 ? kAbsentLogit : logits.Row(row)[source];
    });
  }
}

void HostOperations::Route(Matrix<float> logits, RouterTerms terms, Matrix<ExpertChoice> choices) {
  const Routing& routing = spec_.shapes.experts->routing;
  std::vector<float> adjusted(routing.experts);
  for (int row = 0; row < logits.rows; ++row) {
    for (int id = 0; id < routing.experts; ++id) {
      adjusted[id] =
          AdjustedLogit(logits.Row(row)[id], terms.bias != nullptr ? terms.bias[id] : 0, routing);
    }
    const std::vector<uint64_t> ranks = RanksOfCandidates(adjusted.data(), terms.bias, routing);
    std::ranges::transform(IdsOfHighest(ranks, routing.chosen), choices.Row(row),
                           [](int32_t id) { return ExpertChoice{id}; });
    WeighChoices(adjusted.data(), terms.scales, routing, choices.Row(row));
  }
}

void HostOperations::GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) {
  if (!adapters_.empty()) adapters_ = AdaptersOfOutputs(*plan_);
  for (int i = 0; i < outputs(); ++i) std::copy_n(x.Row(output_rows_[i]), x.columns, out.Row(i));
}

void HostOperations::RecallStates(Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) {
  for (int i = 0; i < rows(); ++i) {
    const StepRow& row = rows_[i];
    if (row.position == 0) {
      std::fill_n(out.Row(i), x.columns, Bf16{});
    } else if (i > 0 && rows_[i - 1].pages == row.pages &&
               rows_[i - 1].position == row.position - 1) {
      std::copy_n(x.Row(i - 1), x.columns, out.Row(i));
    } else {
      std::copy_n(states + StateOf(row, row.position - 1) * x.columns, x.columns, out.Row(i));
    }
  }
}

void HostOperations::KeepStates(Matrix<Bf16> x, Bf16* states) {
  for (int i = 0; i < rows(); ++i) {
    std::copy_n(x.Row(i), x.columns, states + StateOf(rows_[i], rows_[i].position) * x.columns);
  }
}

void HostOperations::ScaleBySigmoid(Matrix<Bf16> gates, Gating gating, Parts x) {
  for (int row = 0; row < x.first.rows; ++row) {
    float factor = 0;
    for (int column = 0; column < x.first.columns; ++column) {
      if (column == 0 || gating == Gating::kByColumn) {
        factor = Sigmoid(ToFloat(gates.Row(row)[column]));
      }
      for (int part = 0; part < x.count; ++part) {
        Bf16& value = x[part].Row(row)[column];
        value = ToBf16(ToFloat(value) * factor);
      }
    }
  }
}

void HostOperations::Exchange(Communicator& communicator, const Transfer& transfer) {
  communicator.Run(transfer);
}

void HostOperations::JoinColumns(Matrix<float> first, Matrix<float> out) {
  for (int part = 0; part < out.columns / first.columns; ++part) {
    for (int row = 0; row < out.rows; ++row) {
      std::copy_n(first.Row(part * first.rows + row), first.columns,
                  out.Row(row) + part * first.columns);
    }
  }
}

std::span<const int32_t> HostOperations::Selected(Matrix<int32_t> selection, int row) const {
  const int keys = spec_.shapes.latent->CandidateKeys(rows_[row].position);
  if (!spec_.shapes.latent->selects_keys()) return std::span(all_keys_).first(keys);
  return {selection.Row(row), std::min<size_t>(keys, spec_.shapes.latent->index_topk)};
}

std::vector<TokenId> HostOperations::History(int output, const TokenId* token_log) const {
  const StepRow& row = rows_[output_rows_[output]];
  std::vector<TokenId> tokens(row.position + 1);
  for (int i = 0; i <= row.position; ++i) tokens[i] = token_log[SlotOf(row, i)];
  return tokens;
}

std::span<const LogitBias> HostOperations::Biases(int output) const {
  const StepOutput& request = plan_->outputs[output];
  return std::span(plan_->biases).subspan(request.first_bias, request.bias_count);
}

const uint32_t* HostOperations::Mask(int output) const {
  const int64_t mask = plan_->outputs[output].mask;
  return mask < 0 ? nullptr : &masks_[mask * MaskWords(spec_.vocabulary)];
}

int64_t HostOperations::SlotOf(const StepRow& row, int position) const {
  const PageSlot at = Locate(row, position);
  return int64_t{at.page} * spec_.page_tokens + at.slot;
}

int64_t HostOperations::StateOf(const StepRow& row, int position) const {
  return int64_t{position % kStatesPerPage} * spec_.pages + Locate(row, position).page;
}

}  // namespace reprise
