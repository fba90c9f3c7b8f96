#include "scheduler/fleet/model_catalog.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/checkpoint/model_files.h"
#include "common/checkpoint/token_settings.h"
#include "scheduler/fleet/served_model.h"
#include "scheduler/fleet/worker_client.h"
#include "scheduler/tenants/fair_executor.h"

namespace reprise {

StatusOr<std::shared_ptr<const ServedModel>> ModelCatalog::Find(
    const v1::WorkerDescription& description, WorkerClient& client) {
  {
    absl::MutexLock lock(&mutex_);
    const Key key = {description.fingerprint(), description.extra_files_hash()};
    if (IsRivalInUse(key)) {
      return FailedPrecondition(
          "its model's {} or additional_chat_templates differ from those of the workers that serve "
          "the fingerprint {}; it will join when they have left",
          kAddedTokensFile, key.first);
    }
    const auto [entry, is_new] = entries_.try_emplace(key);
    if (!is_new) return entry->second.model;
  }
  Fetch(description, client);
  return nullptr;
}

bool ModelCatalog::IsRivalInUse(const Key& key) const {
  return std::ranges::any_of(entries_, [&](const auto& item) {
    const auto& [other, entry] = item;
    return other.first == key.first && other != key && entry.model.ok() &&
           entry.model->use_count() > 1;
  });
}

void ModelCatalog::Fetch(const v1::WorkerDescription& description, WorkerClient& client) {
  const Key key = {description.fingerprint(), description.extra_files_hash()};
  const auto contents = std::make_shared<ModelFiles::Contents>();
  const auto replaced = std::make_shared<bool>(false);
  const auto on_piece = [=, fingerprint =
                                description.fingerprint()](const v1::GetModelFilesResponse& piece) {
    *replaced = piece.fingerprint() != fingerprint;
    (*contents)[piece.name()] += piece.content();
    return !*replaced;
  };
  const auto parse = [=, this] {
    const ModelFiles files(std::move(*contents));
    if (const StatusOr<std::string> hash = HashExtraFiles(files);
        hash.ok() && *hash != key.second) {
      return Settle(key, Unavailable("the model's files are not those that its worker described"));
    }
    auto model = ServedModel::Create(files, description.vocabulary(), options_);
    if (!model.ok()) {
      model = WithContext(model.status(), description.model());
      absl::MutexLock lock(&mutex_);
      broken_ = model.status();
    }
    Settle(key, std::move(model));
  };
  const auto on_end = [=, this](const Status& status) {
    if (status.ok() && !*replaced) return executor_.Post(Tenant{}, 0, 0, parse);
    Settle(key, Unavailable("cannot fetch the model's files: {}",
                            *replaced ? "the worker was replaced" : MessageOf(status)));
  };
  client.GetModelFiles({.on_message = on_piece, .on_end = on_end});
}

void ModelCatalog::Settle(const Key& key, StatusOr<std::shared_ptr<const ServedModel>> model) {
  absl::MutexLock lock(&mutex_);
  entries_[key] = {.model = std::move(model), .used_at = absl::Now()};
}

void ModelCatalog::Prune(absl::Time now) {
  constexpr absl::Duration kKeepError = absl::Seconds(2);
  constexpr absl::Duration kKeepUnused = absl::Minutes(10);
  absl::MutexLock lock(&mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    const bool fetching_or_in_use = entry.model.ok() && entry.model->use_count() != 1;
    if (fetching_or_in_use) entry.used_at = now;
    const bool expired = now - entry.used_at > (entry.model.ok() ? kKeepUnused : kKeepError);
    next = expired ? entries_.erase(next) : std::next(next);
  }
}

Status ModelCatalog::broken() const {
  absl::MutexLock lock(&mutex_);
  return broken_;
}

}  // namespace reprise
