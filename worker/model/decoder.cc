#include "worker/model/decoder.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

constexpr Scratch<Bf16> kResidual = {"residual"};
constexpr Scratch<Bf16> kNormed = {"normed"};
constexpr Scratch<Bf16> kOutputStates = {"output states"};

}  // namespace

StatusOr<Decoder> Decoder::Load(WeightLoader& loader, const ModelSpec& spec,
                                const RankShare& share) {
  Decoder decoder;
  decoder.hidden_size_ = spec.hidden_size();
  decoder.embedding_scale_ = spec.embedding_scale;
  decoder.head_input_scale_ = spec.head_input_scale;
  decoder.logit_cap_ = spec.logit_cap;
  decoder.ranks_ = share.ranks();
  decoder.vocabulary_ = share.CutVocabulary(spec.embedding.rows);
  // The largest come first, so that the loader's threads finish together.
  ASSIGN_OR_RETURN(decoder.embedding_, loader.Vocabulary(spec.embedding, decoder.vocabulary_));
  if (!spec.tied_head) {
    ASSIGN_OR_RETURN(decoder.untied_head_, loader.Vocabulary(spec.head, decoder.vocabulary_));
  }
  const auto layers = static_cast<int>(spec.layers.size());
  for (int index = 0; index < layers; ++index) {
    ASSIGN_OR_RETURN(Layer layer, Layer::Load(loader, spec.layers[index], share, index));
    decoder.layers_.push_back(std::move(layer));
  }
  ASSIGN_OR_RETURN(decoder.final_norm_, Norm::Load(loader, spec.final_norm));
  loader.EndAdaptable();
  if (spec.draft_head != nullptr) {
    ASSIGN_OR_RETURN(decoder.draft_head_, spec.draft_head->Load(loader, share, layers));
  }
  return decoder;
}

void Decoder::DeclareNeeds(Needs& needs) const {
  needs.AddScratch(kResidual, hidden_size_);
  needs.AddScratch(kNormed, hidden_size_);
  if (draft_head_ != nullptr) needs.AddScratch(kOutputStates, hidden_size_);
}

void Decoder::Run(const Memory& memory, Operations& ops) const {
  ResidualStream stream = MakeStream(memory, ops);
  const Pass pass{ops, stream, memory.workspace, memory.cache, memory.communicator == nullptr};
  stream.Start(layers_.front().input_norm());
  for (size_t index = 0; index + 1 < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    layer.Store(pass);
    layer.Finish(pass, layer.Mix(pass), layers_[index + 1].input_norm());
  }
  const Layer& last = layers_.back();
  last.Store(pass);

  if (draft_head_ != nullptr) {  // It needs every row's final state.
    last.Finish(pass, last.Mix(pass), *final_norm_);
    const Matrix<Bf16> states = GatherStates(pass);
    draft_head_->Follow(pass);  // Before the picks replace those that its tokens may refer to.
    return PickTokens(memory, ops, states);
  }
  // All that the last layer leaves for later steps is in its cache. The rest serves outputs alone.
  if (ops.outputs() == 0) return;
  const Matrix<Bf16> mixed = last.Mix(pass);
  const Matrix<Bf16> kept = {memory.workspace.Of(kMixerInput), ops.outputs(), mixed.columns};
  if (kept.columns > 0) ops.GatherOutputs(mixed, kept);
  stream.KeepOutputRows();
  last.Finish(pass, kept, *final_norm_);
  PickTokens(memory, ops, stream.normed());
}

void Decoder::RunDraft(const Memory& memory, Operations& ops) const {
  ResidualStream stream = MakeStream(memory, ops);
  const Pass pass{ops, stream, memory.workspace, memory.cache, memory.communicator == nullptr};
  draft_head_->Draft(pass);
  PickTokens(memory, ops, GatherStates(pass));
}

ResidualStream Decoder::MakeStream(const Memory& memory, Operations& ops) const {
  return {ops,
          memory.communicator,
          {embedding_.get(), vocabulary_.begin, memory.cache.token_log(), embedding_scale_},
          {memory.workspace.Of(kResidual), ops.rows(), hidden_size_},
          memory.workspace.Of(kNormed),
          memory.inbox};
}

Matrix<Bf16> Decoder::GatherStates(const Pass& pass) const {
  const Matrix<Bf16> states = {pass.workspace.Of(kOutputStates), pass.ops.outputs(), hidden_size_};
  if (states.rows > 0) pass.ops.GatherOutputs(pass.stream.normed(), states);
  return states;
}

// Every rank samples whole rows, so each knows the picks that the next step may refer to.
void Decoder::PickTokens(const Memory& memory, Operations& ops, Matrix<Bf16> states) const {
  if (states.rows == 0) return;
  if (head_input_scale_) ops.Scale(states, *head_input_scale_);
  // The first block goes last, since it may have to wait for masks.
  const int block = memory.logit_rows;
  for (int first = (states.rows - 1) / block * block; first >= 0; first -= block) {
    const Matrix<Bf16> part = {states.Row(first), std::min(block, states.rows - first),
                               states.columns};
    ops.Sample(ComputeLogits(memory, ops, part), first, memory.cache.token_log());
  }
}

Matrix<float> Decoder::ComputeLogits(const Memory& memory, Operations& ops,
                                     Matrix<Bf16> states) const {
  Matrix<float> logits = {memory.logits, states.rows, vocabulary_.size()};
  ops.MultiplyLogits(states, untied_head_ ? *untied_head_ : *embedding_, logits);
  if (logit_cap_) ops.CapLogits(logits, *logit_cap_);
  if (memory.communicator != nullptr) {
    ops.Exchange(*memory.communicator, AllGather(logits, memory.logit_shards));
    logits.columns = logit_columns();
    ops.JoinColumns({memory.logit_shards, logits.rows, vocabulary_.size()}, logits);
  }
  return logits;
}

}  // namespace reprise
