#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "kernels/contract/operations.h"

namespace reprise {

// Passes every operation on to `inner`, for a subclass that watches them or replaces a few.
class ForwardingOperations : public Operations {
 public:
  explicit ForwardingOperations(Operations& inner) : inner_(inner) {}

  int rows() const override { return inner_.rows(); }
  int outputs() const override { return inner_.outputs(); }
  void Embed(const Weight& table, TokenId first_token, TokenId* token_log,
             Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.Embed(table, first_token, token_log, out); });
  }
  void Scale(Matrix<Bf16> x, float factor) override {
    Forward(__func__, [&] { inner_.Scale(x, factor); });
  }
  void AddParts(Parts parts, Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.AddParts(parts, out); });
  }
  void CopyColumns(Matrix<Bf16> x, int first, int count, Matrix<Bf16> out, int out_first) override {
    Forward(__func__, [&] { inner_.CopyColumns(x, first, count, out, out_first); });
  }
  void Normalize(Matrix<Bf16> x, const RmsNorm& norm, Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.Normalize(x, norm, out); });
  }
  void AddAndNormalize(Parts parts, Matrix<Bf16> residual, const RmsNorm& norm,
                       Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.AddAndNormalize(parts, residual, norm, out); });
  }
  void Multiply(Matrix<Bf16> x, const Weight& weight, Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.Multiply(x, weight, out); });
  }
  void MultiplyGated(Matrix<Bf16> x, const Weight& weight, Bf16* scratch,
                     Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.MultiplyGated(x, weight, scratch, out); });
  }
  Parts MultiplySliced(Matrix<Bf16> x, const Weight& weight, bool may_add, Bf16* out) override {
    Parts parts;
    Forward(__func__, [&] { parts = inner_.MultiplySliced(x, weight, may_add, out); });
    return parts;
  }
  void MultiplyLogits(Matrix<Bf16> x, const Weight& weight, Matrix<float> out) override {
    Forward(__func__, [&] { inner_.MultiplyLogits(x, weight, out); });
  }
  void CapLogits(Matrix<float> logits, float cap) override {
    Forward(__func__, [&] { inner_.CapLogits(logits, cap); });
  }
  void SpreadLogits(Matrix<float> logits, const int32_t* sources, Matrix<float> out) override {
    Forward(__func__, [&] { inner_.SpreadLogits(logits, sources, out); });
  }
  void Route(Matrix<float> logits, RouterTerms terms, Matrix<ExpertChoice> choices) override {
    Forward(__func__, [&] { inner_.Route(logits, terms, choices); });
  }
  Parts MultiplyExperts(Matrix<Bf16> x, Matrix<ExpertChoice> choices, const Experts& experts,
                        Parts shared, bool may_add, Bf16* out) override {
    Parts parts;
    Forward(__func__,
            [&] { parts = inner_.MultiplyExperts(x, choices, experts, shared, may_add, out); });
    return parts;
  }
  void RotateAndStore(Matrix<Bf16> qkv, const HeadTransform& transform,
                      const KvCache& cache) override {
    Forward(__func__, [&] { inner_.RotateAndStore(qkv, transform, cache); });
  }
  void Attend(Matrix<Bf16> qkv, const KvCache& cache, float score_dim, const Bf16* sinks,
              Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.Attend(qkv, cache, score_dim, sinks, out); });
  }
  void GatherOutputs(Matrix<Bf16> x, Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.GatherOutputs(x, out); });
  }
  void RecallStates(Matrix<Bf16> x, const Bf16* states, Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.RecallStates(x, states, out); });
  }
  void KeepStates(Matrix<Bf16> x, Bf16* states) override {
    Forward(__func__, [&] { inner_.KeepStates(x, states); });
  }
  void ApplyDeltaRule(const DeltaLayer& layer, Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.ApplyDeltaRule(layer, out); });
  }
  void ScaleBySigmoid(Matrix<Bf16> gates, Gating gating, Parts x) override {
    Forward(__func__, [&] { inner_.ScaleBySigmoid(gates, gating, x); });
  }
  void Exchange(Communicator& communicator, const Transfer& transfer) override {
    Forward(__func__, [&] { inner_.Exchange(communicator, transfer); });
  }
  void JoinColumns(Matrix<float> first, Matrix<float> out) override {
    Forward(__func__, [&] { inner_.JoinColumns(first, out); });
  }
  void Sample(Matrix<float> logits, int first_output, const TokenId* token_log) override {
    Forward(__func__, [&] { inner_.Sample(logits, first_output, token_log); });
  }
  void StoreLatent(Matrix<Bf16> x, const LatentTransform& transform, Matrix<Bf16> query,
                   Bf16* latent_cache, Bf16* index_cache) override {
    Forward(__func__, [&] { inner_.StoreLatent(x, transform, query, latent_cache, index_cache); });
  }
  void RotateLatentQueries(Matrix<Bf16> queries, const float* rotary_table) override {
    Forward(__func__, [&] { inner_.RotateLatentQueries(queries, rotary_table); });
  }
  void MultiplyHeads(Matrix<Bf16> x, int head_stride, const Weight& weight,
                     Matrix<Bf16> out) override {
    Forward(__func__, [&] { inner_.MultiplyHeads(x, head_stride, weight, out); });
  }
  void SelectKeys(Matrix<Bf16> queries, Matrix<float> head_weights, const Bf16* index_cache,
                  Matrix<int32_t> selection) override {
    Forward(__func__, [&] { inner_.SelectKeys(queries, head_weights, index_cache, selection); });
  }
  void AttendLatent(Matrix<Bf16> absorbed, Matrix<Bf16> queries, Matrix<int32_t> selection,
                    const Bf16* latent_cache, Matrix<Bf16> out) override {
    Forward(__func__,
            [&] { inner_.AttendLatent(absorbed, queries, selection, latent_cache, out); });
  }

 protected:
  Operations& inner() const { return inner_; }

 private:
  // Must call `operation` once.
  virtual void Forward(std::string_view /*name*/, absl::FunctionRef<void()> operation) {
    operation();
  }

  Operations& inner_;
};

}  // namespace reprise
