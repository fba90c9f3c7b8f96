#include "worker/model/trained_drafter.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "common/checkpoint/presence.h"
#include "common/checkpoint/support_check.h"
#include "worker/model/families/drafter_config.h"
#include "worker/model/families/quantization_config.h"
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/stored_rows.h"

namespace reprise {
namespace {

std::string OfDrafter(std::string_view name) { return fmt::format("{}{}", kDrafterPrefix, name); }

// Row i of the drafter's head is the model's id i + d2t[i].
StatusOr<std::vector<TokenId>> ReadDraftIds(const StoredTensors* stored, int count, int all_ids) {
  std::vector<TokenId> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  const std::string name = OfDrafter("d2t");
  if (stored == nullptr || (count == all_ids && !stored->files().tensors().contains(name))) {
    return ids;
  }
  RETURN_IF_ERROR(CheckStored(stored->files(), name, {"I64"}, {count}));
  std::vector<int64_t> offsets;
  RETURN_IF_ERROR(ReadRows(stored->files(), name, {0, 1}, {0, count}, offsets));
  for (int row = 0; row < count; ++row) {
    if (offsets[row] < -row || offsets[row] >= all_ids - row) {
      return InvalidArgument("{} takes row {} past the model's {} ids", name, row, all_ids);
    }
    ids[row] += static_cast<TokenId>(offsets[row]);
  }
  return ids;
}

// Many drafters carry a copy of the model's embedding or head, which need not take memory twice.
StatusOr<bool> DiffersFromModel(const StoredTensors* stored, const TensorInfo& own,
                                const TensorInfo& of_model) {
  if (stored == nullptr || !stored->Has(own)) return false;
  RETURN_IF_ERROR(stored->Check(own));
  ASSIGN_OR_RETURN(const bool equal, stored->AreEqual(own, of_model));
  return !equal;
}

Status CheckDrafterTensors(const ModelSpec& model, const StoredTensors& stored) {
  // Training alone needs the last three.
  std::set<std::string> known;
  for (const char* name : {"embed_tokens.weight", "lm_head.weight", "d2t", "t2d",
                           "verifier_lm_head.weight", "verifier_norm.weight"}) {
    known.insert(OfDrafter(name));
  }
  for (const TensorInfo& tensor : model.ListTensors().tensors) {
    if (!tensor.name.starts_with(kDrafterPrefix)) continue;
    RETURN_IF_ERROR(stored.Check(tensor));
    known.insert(tensor.name);
  }
  for (const auto& [name, tensor] : stored.files().tensors()) {
    if (!name.starts_with(kDrafterPrefix) || known.contains(name) || name.ends_with(".inv_freq") ||
        IsPartOfQuantised(name)) {
      continue;
    }
    return Unimplemented("{} belongs to a kind of drafter that is not supported", name);
  }
  return OkStatus();
}

}  // namespace

StatusOr<ModelFiles> ReadDrafterFiles(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Read(folder, std::array{kConfigFile}));
  if (files.Find(kConfigFile) == nullptr) return NotFound("it has no {}", kConfigFile);
  ASSIGN_OR_RETURN(const bool has_own_mask, IsPresent(folder / kMaskEmbeddingFile));
  if (has_own_mask) return Unimplemented("{} is not supported", kMaskEmbeddingFile);
  RETURN_IF_ERROR(ReadNamedFormat(files).status());
  return files;
}

Status CheckDrafterConfig(const std::filesystem::path& folder, ModelSpec model) {
  ASSIGN_OR_RETURN(const ModelFiles files, ReadDrafterFiles(folder));
  ASSIGN_OR_RETURN(const Json config, files.ParseObject(kConfigFile));
  return AttachTrainedDrafter(config, nullptr, model);
}

Status AttachTrainedDrafter(const Json& config, const StoredTensors* stored, ModelSpec& model) {
  const StatusOr<DrafterConfig> drafter =
      ReadDrafterConfig(config, model, [&](const std::string& name) {
        return stored != nullptr && stored->files().tensors().contains(name);
      });
  RETURN_IF_ERROR(WithContext(drafter.status(), kConfigFile));
  const int all_ids = model.embedding.rows;
  const auto matrix = [&](std::string_view name, int rows) {
    return TensorInfo{OfDrafter(name), TensorKind::kMatrix, rows, model.hidden_size()};
  };
  DraftVocabulary vocabulary{.ignores_embedding_scale = drafter->ignores_embedding_scale};

  const TensorInfo embedding = matrix("embed_tokens.weight", all_ids);
  ASSIGN_OR_RETURN(const bool has_embedding, DiffersFromModel(stored, embedding, model.embedding));
  if (has_embedding) vocabulary.embedding = embedding;

  const TensorInfo head = matrix("lm_head.weight", drafter->vocabulary);
  ASSIGN_OR_RETURN(vocabulary.ids, ReadDraftIds(stored, head.rows, all_ids));
  bool has_head = head.rows < all_ids || !std::ranges::is_sorted(vocabulary.ids);
  if (!has_head) {
    ASSIGN_OR_RETURN(
        has_head, DiffersFromModel(stored, head, model.tied_head ? model.embedding : model.head));
  }
  if (has_head) vocabulary.head = head;

  model.draft_head = drafter->head;
  model.draft_vocabulary = std::move(vocabulary);
  return stored != nullptr ? CheckDrafterTensors(model, *stored) : OkStatus();
}

}  // namespace reprise
