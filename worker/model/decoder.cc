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
  if (spec.draft_head != nullptr) RETURN_IF_ERROR(decoder.LoadDraftHead(loader, spec, share));
  return decoder;
}

Status Decoder::LoadDraftHead(WeightLoader& loader, const ModelSpec& spec, const RankShare& share) {
  ASSIGN_OR_RETURN(draft_head_, spec.draft_head->Load(loader, share, std::ssize(layers_)));
  draft_head_reads_last_layer_ = spec.draft_head->facts().reads_last_layer;
  const DraftVocabulary& own = spec.draft_vocabulary;
  if (!own.ignores_embedding_scale) draft_embedding_scale_ = embedding_scale_;
  if (own.embedding) {
    ASSIGN_OR_RETURN(draft_embedding_, loader.Vocabulary(*own.embedding, vocabulary_));
  }
  if (!own.head) return OkStatus();
  draft_vocabulary_ = share.CutVocabulary(own.head->rows);
  ASSIGN_OR_RETURN(draft_output_, loader.Vocabulary(*own.head, draft_vocabulary_));
  std::vector<int32_t> sources(logit_columns(), -1);
  for (int32_t row = 0; const TokenId id : own.ids) sources[id] = row++;
  ASSIGN_OR_RETURN(draft_sources_, loader.Integers(sources));
  return OkStatus();
}

void Decoder::DeclareNeeds(Needs& needs) const {
  needs.AddScratch(kResidual, hidden_size_);
  needs.AddScratch(kNormed, hidden_size_);
  if (draft_head_ != nullptr) needs.AddScratch(kOutputStates, hidden_size_);
}

void Decoder::Run(const Memory& memory, Operations& ops) const {
  const bool alone = memory.communicator == nullptr;
  ResidualStream stream = MakeStream(memory, ops, /*drafts=*/false);
  const Matrix<Bf16> states = RunLayers({ops, stream, memory.workspace, memory.cache, alone});
  if (draft_head_ != nullptr) {  // Before the picks replace those that its tokens may refer to.
    ResidualStream own = MakeStream(memory, ops, /*drafts=*/true);
    draft_head_->Follow({ops, own, memory.workspace, memory.cache, alone});
  }
  PickTokens(memory, ops, states);
}

void Decoder::RunDraft(const Memory& memory, Operations& ops) const {
  ResidualStream stream = MakeStream(memory, ops, /*drafts=*/true);
  const Pass pass{ops, stream, memory.workspace, memory.cache, memory.communicator == nullptr};
  const Matrix<Bf16> states = GatherStates(pass, draft_head_->Draft(pass));
  if (draft_output_ == nullptr || states.rows == 0) return PickTokens(memory, ops, states);
  // The sampler's noise goes by id, so only in the model's order do both draw alike.
  const Matrix<float> logits = {memory.logits, states.rows, logit_columns()};
  ops.SpreadLogits(ComputeLogits(memory, ops, states, *draft_output_, {}, memory.draft_logits),
                   DataOf<int32_t>(draft_sources_), logits);
  ops.Sample(logits, 0, memory.cache.token_log());
}

ResidualStream Decoder::MakeStream(const Memory& memory, Operations& ops, bool drafts) const {
  return {
      ops,
      memory.communicator,
      {drafts && draft_embedding_ ? draft_embedding_.get() : embedding_.get(), vocabulary_.begin,
       memory.cache.token_log(), drafts ? draft_embedding_scale_ : embedding_scale_},
      {memory.workspace.Of(kResidual), ops.rows(), hidden_size_},
      memory.workspace.Of(kNormed),
      memory.inbox};
}

Matrix<Bf16> Decoder::RunLayers(const Pass& pass) const {
  const auto show = [&](size_t layers) {
    if (draft_head_ != nullptr) draft_head_->Observe(pass, static_cast<int>(layers));
  };
  pass.stream.Start(layers_.front().input_norm());
  show(0);
  for (size_t index = 0; index + 1 < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    layer.Store(pass);
    layer.Finish(pass, layer.Mix(pass), layers_[index + 1].input_norm());
    show(index + 1);
  }
  const Layer& last = layers_.back();
  last.Store(pass);
  if (draft_head_reads_last_layer_) {
    last.Finish(pass, last.Mix(pass), *final_norm_);
    show(layers_.size());
    return GatherStates(pass, pass.stream.normed());
  }

  // All that the last layer leaves for later steps is in its cache. The rest serves outputs alone.
  const int outputs = pass.ops.outputs();
  if (outputs == 0) return {};
  const Matrix<Bf16> mixed = last.Mix(pass);
  const Matrix<Bf16> kept = {pass.workspace.Of(kMixerInput), outputs, mixed.columns};
  if (kept.columns > 0) pass.ops.GatherOutputs(mixed, kept);
  pass.stream.KeepOutputRows();
  last.Finish(pass, kept, *final_norm_);
  if (draft_head_ == nullptr) return pass.stream.normed();
  const Matrix<Bf16> aside = {pass.workspace.Of(kOutputStates), outputs, hidden_size_};
  pass.ops.CopyColumns(pass.stream.normed(), 0, hidden_size_, aside, 0);
  return aside;
}

Matrix<Bf16> Decoder::GatherStates(const Pass& pass, Matrix<Bf16> states) const {
  const Matrix<Bf16> aside = {pass.workspace.Of(kOutputStates), pass.ops.outputs(), hidden_size_};
  if (aside.rows > 0) pass.ops.GatherOutputs(states, aside);
  return aside;
}

// Every rank samples whole rows, so each knows the picks that the next step may refer to.
void Decoder::PickTokens(const Memory& memory, Operations& ops, Matrix<Bf16> states) const {
  if (states.rows == 0) return;
  if (head_input_scale_) ops.Scale(states, *head_input_scale_);
  const Weight& head = untied_head_ ? *untied_head_ : *embedding_;
  // The first block goes last, since it may have to wait for masks.
  const int block = memory.logit_rows;
  for (int first = (states.rows - 1) / block * block; first >= 0; first -= block) {
    const Matrix<Bf16> part = {states.Row(first), std::min(block, states.rows - first),
                               states.columns};
    ops.Sample(ComputeLogits(memory, ops, part, head, logit_cap_, memory.logits), first,
               memory.cache.token_log());
  }
}

Matrix<float> Decoder::ComputeLogits(const Memory& memory, Operations& ops, Matrix<Bf16> states,
                                     const Weight& head, std::optional<float> cap, float* out) {
  const Matrix<float> own = {out, states.rows, head.spec().outputs};
  ops.MultiplyLogits(states, head, own);
  if (cap) ops.CapLogits(own, *cap);
  if (memory.communicator == nullptr) return own;
  ops.Exchange(*memory.communicator, AllGather(own, memory.logit_shards));
  const Matrix<float> all = {out, own.rows, own.columns * memory.communicator->ranks()};
  ops.JoinColumns({memory.logit_shards, own.rows, own.columns}, all);
  return all;
}

}  // namespace reprise
