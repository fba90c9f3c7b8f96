#include "worker/engine/residence.h"

#include <algorithm>

namespace reprise {

Residence::Residence(const Request& request, const EngineOptions& options, PagePool& pool,
                     LowerTiers* tiers)
    : grid_(options.grid),
      pool_(pool),
      tiers_(tiers),
      table_(pool, {.owner = {TagOf(request.tenant), request.weight},
                    .use = {.earlier_turns = request.earlier_turns},
                    .memory_only = request.memory_only}) {
  if (options.prefix_cache && !request.bypass_cache) {
    table_.StartCaching(request.tenant, request.cache_salt);
  }
}

int Residence::PagesToOpen(std::span<const TokenId> tokens) {
  return table_.PagesToOpen(table_.CachedPrefix(tokens), tokens.size());
}

std::optional<int> Residence::Open(const Request& request, std::span<const TokenId> tokens,
                                   int spare_pages) {
  const int chunk_tokens = grid_.chunk_tokens;
  const int length = tokens.size();
  const int on_device = table_.CachedPrefix(tokens);
  std::vector<Tier> sources;
  if (tiers_ != nullptr && table_.caching()) {
    // A peer is asked once. After a preemption its hint is stale.
    const int peer_tokens = ever_resumed_ ? 0 : std::max(request.peer.tokens, 0);
    sources =
        tiers_->FindSources(table_.KeysFrom(on_device), (peer_tokens - on_device) / chunk_tokens);
  }
  const int matched = on_device + chunk_tokens * std::ssize(sources);
  // Warming needs no logits, so even its last token may come from the cache.
  const int offset = request.warm_only ? matched : grid_.ResumeOffset(matched, length);
  const int shared = std::min(offset, on_device);
  if (table_.PagesToOpen(shared, length) + spare_pages > pool_.available_pages())
    return std::nullopt;

  if (offset > shared) {
    sources.resize((offset - shared) / chunk_tokens);
    restore_ =
        tiers_->BeginRestore(table_.KeysFrom(shared), sources, table_.owner(), request.peer.fetch);
  }
  table_.Open(shared, length);
  if (restore_) restore_->SetPages(table_.pages().subspan(shared / chunk_tokens));
  return shared_rows_ = shared;
}

std::vector<Tier> Residence::Resume(std::span<const TokenId> tokens) {
  ever_resumed_ = true;
  std::vector<Tier> sources(shared_rows_ / grid_.chunk_tokens, Tier::kDevice);
  if (restore_ == nullptr) return sources;
  for (int chunk = 0; chunk < restore_->restored(); ++chunk) {
    sources.push_back(restore_->SourceOf(chunk));
  }
  table_.Publish(tokens.first(sources.size() * grid_.chunk_tokens));
  restore_.reset();
  return sources;
}

void Residence::Close() {
  restore_.reset();
  table_.Close();
}

// With lower tiers, a page's chunk must first be copied out.
int Residence::rows_of_lead() const {
  constexpr int kRowsToEmptyAPage = 8;
  return tiers_ != nullptr ? kRowsToEmptyAPage : 1;
}

int Residence::WritableRows(int first, int rows) const {
  if (tiers_ == nullptr) return rows;
  const int chunk_tokens = grid_.chunk_tokens;
  int end = first;
  while (end < first + rows && !tiers_->IsBusy(table_.pages()[end / chunk_tokens])) {
    end += chunk_tokens - end % chunk_tokens;
  }
  return std::min(end - first, rows);
}

void Residence::StopCaching() {
  table_.StopCaching();
  restore_.reset();  // Or it might fetch chunks after their purge.
}

}  // namespace reprise
