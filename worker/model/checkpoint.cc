#include "worker/model/checkpoint.h"

#include <set>

#include "common/base/log.h"
#include "common/model/file_hash.h"
#include "worker/model/parallel.h"
#include "worker/model/quantised_tensors.h"
#include "worker/model/stacked_experts.h"
#include "worker/model/tensor_source.h"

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
    if (!used.contains(name) && !IsScaleName(name)) unused.push_back(name);
  }
  if (!unused.empty()) {
    LogWarning("the weights hold tensors that config.json has no use for",
               {{"count", unused.size()}, {"first", unused.front()}});
  }
  return OkStatus();
}

// The files' content, and which file each tensor was taken from.
Status HashWeights(const Safetensors& files, Sha256& hash) {
  const std::filesystem::path notes = DefaultHashNotes();
  std::vector<std::string> file_hashes(files.paths().size());
  RETURN_IF_ERROR(RunInParallel(std::ssize(file_hashes), kHashingThreads, [&](int file) -> Status {
    ASSIGN_OR_RETURN(file_hashes[file], RecallOrHashFile(files.paths()[file], notes));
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
  checkpoint->tensors_ = std::move(stored);
  return checkpoint;
}

StatusOr<Checkpoint> Checkpoint::WithRandomWeights(ModelFiles files, MtpUse mtp) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, WithoutWeights(std::move(files), mtp));
  checkpoint.content_hash_ = Sha256()
                                 .Add(std::as_bytes(std::span(checkpoint.content_hash_)))
                                 .AddField("random weights")
                                 .Finish();
  checkpoint.tensors_ = std::make_shared<const RandomTensors>(checkpoint.config_.initializer_range);
  return checkpoint;
}

StatusOr<Checkpoint> Checkpoint::WithoutWeights(ModelFiles files, MtpUse mtp) {
  Checkpoint checkpoint;
  ASSIGN_OR_RETURN(checkpoint.config_, ParseModelConfig(files));
  if (mtp == MtpUse::kSkip) checkpoint.config_.mtp = false;
  const int rows = checkpoint.config_.embedding_rows;
  checkpoint.vocabulary_ = rows;
  if (files.Find(kTokenizerFile) != nullptr) {
    ASSIGN_OR_RETURN(checkpoint.vocabulary_, CountTokenIds(files));
  }
  if (checkpoint.vocabulary_ > rows) {
    return InvalidArgument("{} has {} ids, and the vocab_size in {} is only {}", kTokenizerFile,
                           checkpoint.vocabulary_, kConfigFile, rows);
  }
  ASSIGN_OR_RETURN(checkpoint.content_hash_, files.Hash());
  checkpoint.files_ = std::move(files);
  return checkpoint;
}

}  // namespace reprise
