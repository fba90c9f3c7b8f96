#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "common/base/sha256.h"
#include "common/base/status.h"
#include "common/checkpoint/model_files.h"
#include "worker/model/layers/model_spec.h"
#include "worker/model/model.h"

namespace reprise {

// Whether to take a checkpoint's draft head, if it has one. Its content_hash is the same either
// way.
enum class DraftHeadUse { kSkip, kLoad };

// A model as it is stored, checked and ready to load. Immutable, and cheap to move.
class Checkpoint {
 public:
  // Reads the text files and the weights' headers, and hashes the weights unless their hashes are
  // known. Anything missing, truncated or unsupported is an error that names it.
  static StatusOr<Checkpoint> Open(const std::filesystem::path& folder,
                                   DraftHeadUse draft_head = DraftHeadUse::kSkip);
  // With `files` in place of the folder's text files.
  static StatusOr<Checkpoint> Open(const std::filesystem::path& folder, ModelFiles files,
                                   DraftHeadUse draft_head);

  // Seeded weights in place of stored ones. Of `files`, only config.json is needed.
  static StatusOr<Checkpoint> WithRandomWeights(ModelFiles files,
                                                DraftHeadUse draft_head = DraftHeadUse::kSkip);

  // Has products with FP8 weights round their inputs to FP8 too, which changes content_hash.
  // INVALID_ARGUMENT if there are no such weights.
  Status UseFp8Activations();
  bool fp8_activations() const { return fp8_activations_; }
  // Makes the EAGLE-3 or DFlash checkpoint in `folder` the draft head, which leaves content_hash as
  // it is. With random weights, the drafter's are random too. It comes between the two calls around
  // it.
  Status UseDrafter(const std::filesystem::path& folder);
  // Has attention cache its rows in FP8. That changes content_hash().
  void UseFp8Kv();

  // Takes the model's ModelSpec::extension, which changes content_hash, if it has one and
  // `max_context` needs it. It replaces the layers, so it comes before UseFp8Kv.
  void ExtendContextTo(std::optional<int> max_context);

  const ModelFiles& files() const { return files_; }
  // It has a draft head only if that is both there and taken.
  const ModelSpec& spec() const { return spec_; }
  ModelTraits Traits() const;
  const TensorSource& tensors() const { return *tensors_; }

  // How many ids both the tokenizer and the embedding have; without a tokenizer, the latter's.
  int vocabulary() const { return vocabulary_; }

  // The checkpoint's part of the fingerprint: weights, config, tokenizer, template and generation
  // defaults. It does not depend on the folder, or on how the JSON files are laid out.
  const Sha256Digest& content_hash() const { return content_hash_; }

  // As WorkerDescription has it.
  const std::string& extra_files_hash() const { return extra_files_hash_; }

  // An error if a weight file has been written to since it was opened, so that what was read of it
  // may not be what was hashed.
  Status CheckUnchanged() const;

 private:
  Checkpoint() = default;

  static StatusOr<Checkpoint> WithoutWeights(ModelFiles files, WeightFormat format);

  void DropDraftHeadUnless(bool wanted);
  Status CountVocabulary();
  // For an input that few models have, so that the hashes of the others do not depend on it.
  void AddToHash(std::string_view input);

  ModelFiles files_;
  ModelSpec spec_;
  std::shared_ptr<const TensorSource> tensors_;
  StoredTensors* stored_ = nullptr;  // The same, or null for random weights.
  std::optional<uint64_t> drafter_hash_;
  int vocabulary_ = 0;
  bool fp8_activations_ = false;
  Sha256Digest content_hash_{};
  std::string extra_files_hash_;
};

}  // namespace reprise
