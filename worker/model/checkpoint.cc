#include "worker/model/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "common/base/log.h"
#include "common/checkpoint/file_hash.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/support_check.h"
#include "common/checkpoint/token_settings.h"
#include "worker/model/families/drafter_config.h"
#include "worker/model/families/families.h"
#include "worker/model/families/quantization_config.h"
#include "worker/model/trained_drafter.h"
#include "worker/model/weights/parallel.h"
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/stacked_experts.h"
#include "worker/model/weights/tensor_source.h"
#include "worker/model/weights/towers.h"

namespace reprise {
namespace {

constexpr int kHashingThreads = 16;

// A config may call the head tied and the files hold one all the same. One that differs from the
// embedding was trained to, so it is used.
StatusOr<bool> IsHeadTied(const ModelSpec& spec, const StoredTensors& stored) {
  const TensorInfo& head = spec.head;
  if (!spec.tied_head) return false;
  if (!stored.Has(head)) return true;
  RETURN_IF_ERROR(stored.Check(head));
  ASSIGN_OR_RETURN(const bool equal, stored.AreEqual(head, spec.embedding));
  if (!equal) LogWarning("tie_word_embeddings is set, but lm_head.weight differs and will be used");
  return equal;
}

// `skipped_prefix` is that of a draft head which is stored, and perhaps not taken.
Status CheckTensors(const ModelSpec& spec, const TensorList& listed, const StoredTensors& stored,
                    const std::optional<std::string>& skipped_prefix) {
  std::set<std::string> used = {spec.head.name};
  for (const TensorInfo& tensor : listed.tensors) {
    if (skipped_prefix && !spec.draft_head && tensor.name.starts_with(*skipped_prefix)) continue;
    RETURN_IF_ERROR(stored.Check(tensor));
    used.insert(tensor.name);
  }
  std::vector<std::string_view> unused;
  for (const auto& [name, tensor] : stored.files().tensors()) {
    // Old checkpoints store the rotary frequencies, which follow from the config.
    if (name.ends_with(".inv_freq")) continue;
    if (skipped_prefix && name.starts_with(*skipped_prefix)) continue;
    // Unlike other scales of activations, this one was taken out of the weight.
    if (name.ends_with(".pre_quant_scale")) {
      return Unimplemented(
          "{} is not supported: the weights were quantised with AWQ or SmoothQuant", name);
    }
    if (name.find(".lora_") != std::string::npos) {
      return Unimplemented("{} belongs to an adapter that was not merged into the weights", name);
    }
    if (!used.contains(name) && !IsPartOfQuantised(name)) unused.push_back(name);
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

StatusOr<Checkpoint> Checkpoint::Open(const std::filesystem::path& folder,
                                      DraftHeadUse draft_head) {
  ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Read(folder));
  return Open(folder, std::move(files), draft_head);
}

StatusOr<Checkpoint> Checkpoint::Open(const std::filesystem::path& folder, ModelFiles files,
                                      DraftHeadUse draft_head) {
  RETURN_IF_ERROR(RefuseAdapter(folder));
  RETURN_IF_ERROR(WithContext(ReadNamedFormat(files).status(), folder.string()));
  // Each stored tensor's own type decides its format.
  StatusOr<Checkpoint> checkpoint = WithoutWeights(std::move(files), WeightFormat::kBf16);
  if (!checkpoint.ok()) return WithContext(checkpoint.status(), folder.string());

  ASSIGN_OR_RETURN(Safetensors weight_files, Safetensors::Open(folder));
  ModelSpec& spec = checkpoint->spec_;
  // A text model that transformers has taken out of such a checkpoint is saved under the old names.
  if (spec.has_towers || !weight_files.tensors().contains(spec.embedding.name)) {
    KeepTextModel(weight_files);
  }
  // transformers drops a draft head and keeps the field that announces it.
  std::optional<std::string> head_prefix;
  if (spec.draft_head && weight_files.tensors().contains(spec.draft_head->facts().marker)) {
    head_prefix = spec.draft_head->facts().prefix;
  } else {
    spec.draft_head = nullptr;
  }
  // A skipped head's too, since the names of all tensors are hashed.
  const TensorList listed = spec.ListTensors();
  for (const TensorStack& stack : listed.stacks) {
    RETURN_IF_ERROR(WithContext(Unstack(stack, weight_files), folder.string()));
  }
  checkpoint->DropDraftHeadUnless(draft_head == DraftHeadUse::kLoad);
  auto stored = std::make_shared<StoredTensors>(std::move(weight_files));
  RETURN_IF_ERROR(WithContext(CheckTensors(spec, listed, *stored, head_prefix), folder.string()));
  ASSIGN_OR_RETURN(spec.tied_head, IsHeadTied(spec, *stored));

  Sha256 hash;
  hash.Add(std::as_bytes(std::span(checkpoint->content_hash_))).AddField("stored weights");
  RETURN_IF_ERROR(HashWeights(stored->files(), hash));
  checkpoint->content_hash_ = hash.Finish();
  checkpoint->stored_ = stored.get();
  checkpoint->tensors_ = std::move(stored);
  return checkpoint;
}

StatusOr<Checkpoint> Checkpoint::WithRandomWeights(ModelFiles files, DraftHeadUse draft_head) {
  ASSIGN_OR_RETURN(const NamedFormat named, ReadNamedFormat(files));
  ASSIGN_OR_RETURN(Checkpoint checkpoint, WithoutWeights(std::move(files), named.format));
  checkpoint.DropDraftHeadUnless(draft_head == DraftHeadUse::kLoad);
  checkpoint.AddToHash("random weights");
  // Stored tensors show their own format, but these are drawn in the one that is named.
  if (named.named_apart) checkpoint.AddToHash(DescribeForFingerprint(named));
  checkpoint.tensors_ =
      std::make_shared<const RandomTensors>(checkpoint.spec_.initializer_range, named);
  return checkpoint;
}

StatusOr<Checkpoint> Checkpoint::WithoutWeights(ModelFiles files, WeightFormat format) {
  Checkpoint checkpoint;
  ASSIGN_OR_RETURN(checkpoint.spec_, ReadModelSpec(files, format));
  RETURN_IF_ERROR(RefuseOtherGenerationSettings(files));
  ASSIGN_OR_RETURN(const std::string defaults, DescribeDefaultsForFingerprint(files));
  ASSIGN_OR_RETURN(checkpoint.content_hash_, files.Hash());
  ASSIGN_OR_RETURN(checkpoint.extra_files_hash_, HashExtraFiles(files));
  checkpoint.files_ = std::move(files);
  if (!defaults.empty()) checkpoint.AddToHash(defaults);
  RETURN_IF_ERROR(checkpoint.CountVocabulary());
  return checkpoint;
}

Status Checkpoint::UseFp8Activations() {
  const auto is_fp8 = [&](const TensorInfo& tensor) {
    return tensors_->FormatOf(tensor) == WeightFormat::kFp8;
  };
  if (std::ranges::none_of(spec_.ListTensors().tensors, is_fp8)) {
    return InvalidArgument("--activations is fp8, and the checkpoint has no FP8 weights");
  }
  fp8_activations_ = true;
  AddToHash("activations=fp8");
  return OkStatus();
}

Status Checkpoint::UseDrafter(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const ModelFiles files, ReadDrafterFiles(folder));
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  ASSIGN_OR_RETURN(const Sha256Digest of_config, files.Hash());
  Sha256 hash;
  hash.Add(std::as_bytes(std::span(of_config)));
  if (stored_ != nullptr) {
    ASSIGN_OR_RETURN(Safetensors weight_files, Safetensors::OpenDrafter(folder));
    RETURN_IF_ERROR(HashWeights(weight_files, hash));
    stored_->Adopt(std::move(weight_files), kDrafterPrefix);
  }
  RETURN_IF_ERROR(AttachTrainedDrafter(config, stored_, spec_));
  std::memcpy(&drafter_hash_.emplace(), hash.Finish().data(), sizeof(uint64_t));
  *drafter_hash_ |= 2;
  return OkStatus();
}

void Checkpoint::UseFp8Kv() {
  for (LayerSpec& layer : spec_.layers) layer.CacheIn(KvFormat::kFp8);
  if (spec_.draft_head != nullptr) spec_.draft_head = spec_.draft_head->Caching(KvFormat::kFp8);
  AddToHash("kv=fp8");
}

void Checkpoint::ExtendContextTo(std::optional<int> max_context) {
  if (!spec_.extension || max_context <= spec_.max_context) return;
  spec_.layers = std::move(spec_.extension->layers);
  spec_.max_context = spec_.extension->max_context;
  spec_.extension.reset();
  AddToHash("context=extended");
}

ModelTraits Checkpoint::Traits() const {
  const RankShare whole;
  const CacheLayout layout = spec_.DeclareCache(whole);
  ModelTraits traits{.layers = static_cast<int>(spec_.layers.size()),
                     .vocabulary = vocabulary_,
                     .max_context = spec_.max_context,
                     .shapes = spec_.DeclareNeeds(whole).shapes};
  if (spec_.draft_head != nullptr) {
    const DraftHeadSpec::Facts facts = spec_.draft_head->facts();
    traits.draft_head = {layout.layers() - traits.layers, facts.most_drafts, facts.block,
                         drafter_hash_};
  }
  traits.windows = layout.windows();
  traits.states = layout.states();
  for (int layer = 0; traits.windows.tables > 0 && layer < layout.layers(); ++layer) {
    traits.layer_tables.push_back(layout.TableOf(layer));
  }
  return traits;
}

void Checkpoint::DropDraftHeadUnless(bool wanted) {
  if (!wanted || !spec_.announces_draft_head) spec_.draft_head = nullptr;
}

Status Checkpoint::CountVocabulary() {
  const int rows = spec_.embedding.rows;
  vocabulary_ = rows;
  if (files_.Find(kTokenizerFile) == nullptr) return OkStatus();
  ASSIGN_OR_RETURN(Json tokenizer, files_.ParseObject(kTokenizerFile));
  ASSIGN_OR_RETURN(const int own_ids, CountTokenIds(tokenizer));
  const Json& bpe_ids = tokenizer["model"]["vocab"];
  if (const int ids = std::max_element(bpe_ids.begin(), bpe_ids.end())->get<int>() + 1;
      ids > rows) {
    return InvalidArgument("{} has {} ids, and the vocab_size in {} is only {}", kTokenizerFile,
                           ids, kConfigFile, rows);
  }
  RETURN_IF_ERROR(AddTokensOfSettings(files_, tokenizer));
  ASSIGN_OR_RETURN(const int all_ids, CountTokenIds(tokenizer));
  // An added token may have no row, such as one for padding, or the smallest Gemma's for images.
  // Only a prompt that has it is refused.
  vocabulary_ = std::min(all_ids, rows);
  // More ids are more logits to pick from.
  if (vocabulary_ != own_ids) AddToHash(fmt::format("vocabulary={}", vocabulary_));
  return OkStatus();
}

void Checkpoint::AddToHash(std::string_view input) {
  content_hash_ = Sha256().Add(std::as_bytes(std::span(content_hash_))).AddField(input).Finish();
}

Status Checkpoint::CheckUnchanged() const {
  return stored_ == nullptr ? OkStatus() : stored_->files().CheckUnchanged();
}

}  // namespace reprise
