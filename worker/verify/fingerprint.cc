#include "worker/verify/fingerprint.h"

#include <algorithm>
#include <array>
#include <map>

#include "worker/verify/attention_rig.h"
#include "worker/verify/trial.h"

namespace reprise {

StatusOr<Sha256Digest> ProbeAttention(Backend& backend, const LayerShapes& shapes,
                                      int page_tokens) {
  static constexpr std::array kBoundaries = {128, 256, 512, 768, 1024, 1536, 2048, 4096, 5120};
  ASSIGN_OR_RETURN(const auto rigs,
                   AttentionRig::ForEachShape(backend, shapes, kBoundaries, page_tokens));
  Sha256 digest;
  for (const auto& rig : rigs) {
    std::map<int, std::vector<Bf16>> by_position;
    for (const int boundary : rig->boundaries()) {
      const StepSequence piece = AttentionRig::Around(boundary);
      ASSIGN_OR_RETURN(auto rows, rig->Run({&piece, 1}));
      for (int i = 0; i < piece.rows; ++i)
        by_position[piece.first_position + i] = std::move(rows[i]);
    }
    for (const auto& [position, row] : by_position) digest.Add(std::as_bytes(std::span(row)));
  }
  return digest.Finish();
}

StatusOr<Sha256Digest> ProbeModel(Runner& runner, const ModelTraits& traits,
                                  const EngineOptions& options) {
  constexpr int kPrompt = 24;
  constexpr int kReply = 3;
  const Request request = MakeProbe(/*seed=*/1, std::min(kPrompt, traits.max_context - kReply),
                                    kReply, traits.vocabulary, ProbeSampling::kSeeded);
  ASSIGN_OR_RETURN(const Answer answer, Trial(runner, traits, options).RunCold(request));
  Sha256 digest;
  for (int position = 0; position < std::ssize(answer.kv.origins); ++position) {
    for (int layer = 0; layer < traits.layers; ++layer) {
      digest.AddInteger(answer.kv.Hash(position, layer));
    }
  }
  for (const Pick& pick : answer.picks) {
    digest.AddInteger(pick.logits_hash).AddInteger(pick.token).AddInteger(BitsOf(pick.logprob));
  }
  return digest.Finish();
}

std::string MakeFingerprint(const FingerprintInputs& inputs) {
  constexpr int kRecipe = 1;
  constexpr size_t kBytes = 16;
  const Sha256Digest digest = Sha256()
                                  .AddField("reprise fingerprint")
                                  .AddField(ToHex(inputs.checkpoint))
                                  .AddField(inputs.arithmetic)
                                  .AddInteger(inputs.slices)
                                  .AddInteger(kRecipe)
                                  .AddField(ToHex(inputs.attention_probe))
                                  .AddField(ToHex(inputs.model_probe))
                                  .Finish();
  return ToHex(std::span(digest).first(kBytes));
}

}  // namespace reprise
