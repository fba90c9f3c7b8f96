#include "worker/model/weights/checkpoint.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "common/base/log.h"
#include "common/checkpoint/file_hash.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/support_check.h"
#include "common/checkpoint/token_settings.h"
#include "worker/model/weights/parallel.h"
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/stacked_experts.h"
#include "worker/model/weights/tensor_source.h"

namespace reprise {
namespace {

constexpr int kHashingThreads = 16;

// A config may call the head tied and the files hold one all the same. One that differs from the
// embedding was trained to, so it is used.
StatusOr<bool> IsHeadTied(const ModelConfig& config, const StoredTensors& stored) {
  const TensorInfo head = HeadTensor(config);
  if (!config.tied_head) return false;
  if (!stored.files().tensors().contains(head.name)) return true;
  RETURN_IF_ERROR(stored.Check(head));
  ASSIGN_OR_RETURN(const bool equal, stored.AreEqual(head, EmbeddingTensor(config)));
  if (!equal) LogWarning("tie_word_embeddings is set, but lm_head.weight differs and will be used");
  return equal;
}

bool HasMtpLayer(const ModelConfig& config, const Safetensors& files) {
  return config.latent && files.tensors().contains(TensorsOfMtp(config).input.name);
}

Status CheckTensors(const ModelConfig& config, const StoredTensors& stored) {
  std::set<std::string> used = {HeadTensor(config).name};
  for (const TensorInfo& tensor : RequiredTensors(config)) {
    RETURN_IF_ERROR(stored.Check(tensor));
    used.insert(tensor.name);
  }
  const std::string mtp_prefix = LayerPrefix(config.layers);
  const bool has_mtp = HasMtpLayer(config, stored.files());
  std::vector<std::string_view> unused;
  for (const auto& [name, tensor] : stored.files().tensors()) {
    // Old checkpoints store the rotary frequencies, which follow from the config.
    if (name.ends_with(".inv_freq")) continue;
    if (name.starts_with(mtp_prefix) && has_mtp) continue;  // Perhaps skipped.
    // Unlike other scales of activations, this one was taken out of the weight.
    if (name.ends_with(".pre_quant_scale")) {
      return Unimplemented(
          "{} is not supported: the weights were quantised with AWQ or SmoothQuant", name);
    }
    if (name.find(".lora_") != std::string::npos) {
      return Unimplemented("{} belongs to an adapter that was not merged into the weights", name);
    }
    if (!used.contains(name) && !IsScaleName(name)) unused.push_back(name);
  }
  if (!unused.empty()) {
    LogWarning("the weights hold tensors that config.json has no use for",
               {{"count", unused.size()}, {"first", unused.front()}});
  }
  return OkStatus();
}

// A snapshot in the hub's cache links to a blob that is named by the SHA-256 it had on the hub.
void WarnIfUnlikeItsName(const std::filesystem::path& path, std::string_view hash) {
  std::error_code error;
  const std::filesystem::path blob = read_symlink(path, error);
  const std::string name = blob.filename();
  if (blob.parent_path() != "../../blobs" || !IsSha256(name) || name == hash) return;
  LogWarning("a weight file is not the hub's, so the fingerprint differs; `reprise pull` mends it",
             {{"file", path.string()}});
}

// The files' content, and which file each tensor was taken from.
Status HashWeights(const Safetensors& files, Sha256& hash) {
  const std::filesystem::path notes = DefaultHashNotes();
  std::vector<std::string> file_hashes(files.paths().size());
  RETURN_IF_ERROR(RunInParallel(std::ssize(file_hashes), kHashingThreads, [&](int file) -> Status {
    ASSIGN_OR_RETURN(file_hashes[file], files.Hash(file, notes));
    WarnIfUnlikeItsName(files.paths()[file], file_hashes[file]);
    return OkStatus();
  }));
  for (const auto& [name, tensor] : files.tensors()) {
    hash.AddField(name).AddField(file_hashes[tensor.file]);
  }
  return OkStatus();
}

}  // namespace

StatusOr<Checkpoint> Checkpoint::Open(const std::filesystem::path& folder, MtpUse mtp) {
  ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Read(folder));
  RETURN_IF_ERROR(RefuseAdapter(folder));
  StatusOr<Checkpoint> checkpoint = WithoutWeights(std::move(files), mtp);
  if (!checkpoint.ok()) return WithContext(checkpoint.status(), folder.string());

  ASSIGN_OR_RETURN(Safetensors weight_files, Safetensors::Open(folder));
  ModelConfig& config = checkpoint->config_;
  // transformers drops the MTP layer and keeps the field that announces it.
  const bool has_mtp = HasMtpLayer(config, weight_files);
  config.mtp = config.mtp && has_mtp;
  // A skipped layer's too, since the names of all tensors are hashed.
  ModelConfig as_stored = config;
  as_stored.mtp = has_mtp;
  RETURN_IF_ERROR(WithContext(UnstackExperts(as_stored, weight_files), folder.string()));
  auto stored = std::make_shared<const StoredTensors>(std::move(weight_files));
  RETURN_IF_ERROR(WithContext(CheckTensors(config, *stored), folder.string()));
  ASSIGN_OR_RETURN(config.tied_head, IsHeadTied(config, *stored));

  Sha256 hash;
  hash.Add(std::as_bytes(std::span(checkpoint->content_hash_))).AddField("stored weights");
  RETURN_IF_ERROR(HashWeights(stored->files(), hash));
  checkpoint->content_hash_ = hash.Finish();
  checkpoint->weight_files_ = &stored->files();
  checkpoint->tensors_ = std::move(stored);
  return checkpoint;
}

StatusOr<Checkpoint> Checkpoint::WithRandomWeights(ModelFiles files, MtpUse mtp) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, WithoutWeights(std::move(files), mtp));
  checkpoint.AddToHash("random weights");
  // Stored tensors show their own format, but these are drawn in the one that is named.
  if (checkpoint.config_.quantization_is_apart) checkpoint.AddToHash("nvfp4");
  checkpoint.tensors_ = std::make_shared<const RandomTensors>(checkpoint.config_.initializer_range);
  return checkpoint;
}

StatusOr<Checkpoint> Checkpoint::WithoutWeights(ModelFiles files, MtpUse mtp) {
  Checkpoint checkpoint;
  ASSIGN_OR_RETURN(checkpoint.config_, ParseModelConfig(files));
  if (mtp == MtpUse::kSkip) checkpoint.config_.mtp = false;
  RETURN_IF_ERROR(RefuseOtherGenerationSettings(files));
  ASSIGN_OR_RETURN(const std::string defaults, DescribeDefaultsForFingerprint(files));
  ASSIGN_OR_RETURN(checkpoint.content_hash_, files.Hash());
  ASSIGN_OR_RETURN(checkpoint.extra_files_hash_, HashExtraFiles(files));
  checkpoint.files_ = std::move(files);
  if (!defaults.empty()) checkpoint.AddToHash(defaults);
  RETURN_IF_ERROR(checkpoint.CountVocabulary());
  return checkpoint;
}

Status Checkpoint::CountVocabulary() {
  const int rows = config_.embedding_rows;
  vocabulary_ = rows;
  if (files_.Find(kTokenizerFile) == nullptr) return OkStatus();
  ASSIGN_OR_RETURN(Json tokenizer, files_.ParseObject(kTokenizerFile));
  ASSIGN_OR_RETURN(const int own_ids, CountTokenIds(tokenizer));
  if (own_ids > rows) {
    return InvalidArgument("{} has {} ids, and the vocab_size in {} is only {}", kTokenizerFile,
                           own_ids, kConfigFile, rows);
  }
  RETURN_IF_ERROR(AddTokensOfSettings(files_, tokenizer));
  ASSIGN_OR_RETURN(const int all_ids, CountTokenIds(tokenizer));
  // Settings often name a token for padding that has no row. Only a prompt that has it is refused.
  vocabulary_ = std::min(all_ids, rows);
  // More ids are more logits to pick from.
  if (vocabulary_ != own_ids) AddToHash(fmt::format("vocabulary={}", vocabulary_));
  return OkStatus();
}

void Checkpoint::AddToHash(std::string_view input) {
  content_hash_ = Sha256().Add(std::as_bytes(std::span(content_hash_))).AddField(input).Finish();
}

Status Checkpoint::CheckUnchanged() const {
  return weight_files_ == nullptr ? OkStatus() : weight_files_->CheckUnchanged();
}

}  // namespace reprise
