// The fingerprint: workers with the same one give the same bits.
//
// A model that a release served keeps its fingerprint in every later release, so the recipe and the
// two probes here never change. Self-checks are apart from them, and may change freely. A new input
// is added only for the models that have it, as Checkpoint::content_hash does.
#pragma once

#include <string>

#include "common/base/sha256.h"
#include "worker/engine/engine_options.h"

namespace reprise {

// The bits of attention alone, on synthetic KV, far into the context. It frees what it allocates.
StatusOr<Sha256Digest> ProbeAttention(Backend& backend, const LayerShapes& shapes, int page_tokens);

// The bits of one short reply and its KV, without a draft head's. No option of the engine shows in
// it. `options` have room for 27 tokens, or for the model's context if that is less.
StatusOr<Sha256Digest> ProbeModel(Runner& runner, const ModelTraits& traits,
                                  const EngineOptions& options);

struct FingerprintInputs {
  Sha256Digest checkpoint{};  // Checkpoint::content_hash.
  std::string arithmetic;     // Backend::arithmetic.
  int slices = 0;
  // The probes catch a library or a driver that computes otherwise under the same name.
  Sha256Digest attention_probe{};
  Sha256Digest model_probe{};
};

// 32 hexadecimal digits.
std::string MakeFingerprint(const FingerprintInputs& inputs);

}  // namespace reprise
