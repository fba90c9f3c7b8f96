#include "worker/engine/residence.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/base/ceil_div.h"

namespace reprise {
namespace {

// After one, what was lost is known to be, and an earlier boundary may still be there.
constexpr int kMostFailedRestores = 2;

PageUser UserOf(const Request& request) {
  return {.owner = {TagOf(request.tenant), request.weight},
          .use = {.earlier_turns = request.earlier_turns},
          .memory_only = request.memory_only};
}

}  // namespace

Residence::Residence(const Request& request, int prompt_length, const EngineOptions& options,
                     PagePool& pool, LowerTiers* tiers)
    : options_(options),
      grid_(options.grid),
      pool_(pool),
      tiers_(tiers),
      table_(pool, UserOf(request)),
      windows_(pool, grid_, UserOf(request)),
      states_(pool, grid_, UserOf(request)),
      kept_{.prompt_tokens = prompt_length} {
  if (options.prefix_cache && !request.bypass_cache) {
    table_.StartCaching(request.tenant, request.cache_salt,
                        request.adapter ? request.adapter->hash : "");
  }
}

int Residence::ResumableOnDevice(int boundary) const {
  return grid_.LastResumable(boundary, [&](int chunk, int table) {
    return pool_.Find(KeyInTable(table_.keys()[chunk], table)).has_value();
  });
}

int Residence::CachedPrefix(std::span<const TokenId> tokens) {
  const int matched = std::min(table_.CachedPrefix(tokens), resume_limit_);
  return ResumableOnDevice(matched / grid_.chunk_tokens) * grid_.chunk_tokens;
}

bool Residence::GainsByWaitingFor(const Residence& other, int length) const {
  if (table_.LacksNextChunkOf(other.table_, length)) return true;
  const int fork = other.kept_.fork;
  const int chunks = length / grid_.chunk_tokens;
  return table_.caching() && other.table_.caching() && other.published_ < fork && fork <= chunks &&
         chunks <= std::ssize(table_.keys()) &&
         table_.keys()[fork - 1] == other.table_.keys()[fork - 1] &&
         ResumableOnDevice(chunks) < fork;
}

int Residence::WindowEnd(int first, int length) const {
  return std::min(CeilDiv(length, grid_.chunk_tokens), first + options_.window_span());
}

int Residence::PagesToOpen(int shared, int boundary, int length) const {
  const int end = WindowEnd(grid_.FirstWindowChunk(boundary), length);
  return table_.PagesToOpen(shared * grid_.chunk_tokens, length) +
         windows_.PagesToOpen(table_.keys(), boundary, end) +
         states_.PagesToOpen(table_.keys(), boundary, BlanksToOpen(boundary, length));
}

int Residence::PagesToOpen(std::span<const TokenId> tokens) {
  const int boundary = CachedPrefix(tokens) / grid_.chunk_tokens;
  return PagesToOpen(boundary, boundary, tokens.size());
}

Residence::Resumption Residence::FindResumption(const Request& request,
                                                std::span<const TokenId> tokens) {
  const int chunk_tokens = grid_.chunk_tokens;
  const int on_device = table_.CachedPrefix(tokens) / chunk_tokens;
  const std::span<const ChunkKey> keys = table_.keys();
  const bool restores =
      tiers_ != nullptr && table_.caching() && failed_restores_ < kMostFailedRestores;
  // A peer is asked once. After a preemption its hint is stale.
  const bool asks_peer = !ever_resumed_ && failed_restores_ == 0;
  const int on_peer = asks_peer ? std::max(request.peer.tokens, 0) / chunk_tokens : 0;
  std::vector<Tier> row_sources;
  if (restores) row_sources = tiers_->FindSources(keys.subspan(on_device), on_peer - on_device);

  const auto source_of = [&](int chunk, int table) -> std::optional<Tier> {
    const ChunkKey key = KeyInTable(keys[chunk], table);
    if (pool_.Find(key)) return Tier::kDevice;
    if (!restores) return std::nullopt;
    return tiers_->SourceOf(key, grid_.TakesToResume(on_peer, chunk, table));
  };
  // Warming needs no logits, so even its last token may come from the cache.
  const auto usable = [&](int chunks) {
    chunks = std::min(chunks, resume_limit_ / chunk_tokens);
    return request.warm_only
               ? chunks
               : grid_.ResumeOffset(chunks * chunk_tokens, tokens.size()) / chunk_tokens;
  };
  Resumption found{.matched = usable(on_device + std::ssize(row_sources))};
  found.boundary = grid_.LastResumable(
      found.matched, [&](int chunk, int table) { return source_of(chunk, table).has_value(); });
  if (found.boundary < found.matched) found.boundary = usable(found.boundary);
  found.shared = std::min(found.boundary, on_device);

  grid_.ForEachPageToResume(found.boundary, [&](int chunk, int table) {
    const Tier source = source_of(chunk, table).value();
    if (source == Tier::kDevice) return;
    found.keys.push_back(KeyInTable(keys[chunk], table));
    found.sources.push_back(source);
    found.tables.push_back(table);
  });
  for (int chunk = found.shared; chunk < found.boundary; ++chunk) {
    found.keys.push_back(keys[chunk]);
    found.sources.push_back(row_sources[chunk - on_device]);
  }
  return found;
}

std::optional<int> Residence::Open(const Request& request, std::span<const TokenId> tokens,
                                   int spare_pages) {
  const int length = tokens.size();
  Resumption found = FindResumption(request, tokens);
  if (PagesToOpen(found.shared, found.boundary, length) + spare_pages > pool_.available_pages()) {
    return std::nullopt;
  }

  if (!found.keys.empty()) {
    restore_ = tiers_->BeginRestore(found.keys, found.sources, table_.owner(), request.peer.fetch);
    if (!grid_.resumes_from_rows_alone()) {
      restore_->NeedAll(found.boundary - ResumableOnDevice(found.shared));
    }
  }
  windows_.Share(table_.keys(), found.boundary);
  states_.Share(table_.keys(), found.boundary);
  table_.Open(found.shared * grid_.chunk_tokens, length);
  std::vector<int32_t> targets = windows_.TakeUnshared();
  std::ranges::copy(states_.TakeUnshared(BlanksToOpen(found.boundary, length)),
                    std::back_inserter(targets));
  windows_.Cover(WindowEnd(windows_.first(), length));
  if (restore_) {
    targets.insert(targets.end(), table_.pages().begin() + found.shared, table_.pages().end());
    restore_->SetPages(targets, found.tables);
  }
  if (found.matched > found.boundary) kept_.fork = found.matched;
  published_ = found.boundary;
  resumption_ = std::move(found);
  return resumption_.shared * grid_.chunk_tokens;
}

std::optional<std::vector<Tier>> Residence::Resume(std::span<const TokenId> tokens) {
  const int wanted = std::ssize(resumption_.keys);
  const int restored = restore_ != nullptr ? restore_->restored() : 0;
  if (!grid_.resumes_from_rows_alone() && restored < wanted) {
    ++failed_restores_;
    return std::nullopt;
  }
  ever_resumed_ = true;
  std::vector<Tier> sources(resumption_.shared, Tier::kDevice);
  if (restore_ == nullptr) return sources;
  for (int i = std::ssize(resumption_.tables); i < restored; ++i) {
    sources.push_back(restore_->SourceOf(i));
  }
  PublishEnd(tokens.first(sources.size() * grid_.chunk_tokens));
  restore_.reset();
  return sources;
}

void Residence::Close() {
  restore_.reset();
  states_.Close();
  windows_.Close();
  table_.Close();
}

bool Residence::Covers(int length) const {
  return table_.Covers(length) && windows_.PagesToCover(CeilDiv(length, grid_.chunk_tokens)) == 0;
}

bool Residence::Cover(int length) {
  const int end = CeilDiv(length, grid_.chunk_tokens);
  const int missing = std::max<int>(end - std::ssize(table_.pages()), 0);
  const int needed = missing + windows_.PagesToCover(end);
  if (needed > pool_.available_pages()) states_.DropBlanks();
  if (needed > pool_.available_pages()) return false;
  windows_.Cover(end);
  return table_.Cover(length);
}

int Residence::FirstChunkNeeded(int settled) const {
  if (windows_.tables() == 0) return 0;
  return KeptBoundaries::FirstChunkForEnd(grid_, settled / grid_.chunk_tokens);
}

void Residence::Slide(int settled, int length) {
  if (windows_.tables() == 0) return;
  const int before = pool_.available_pages();
  windows_.DropBefore(FirstChunkNeeded(settled));
  // Pages that others share are not freed by that. They are not replaced at the cost of other
  // tenants' cached chunks.
  const int available = pool_.available_pages();
  const int room = std::max(available - before, available - pool_.ReservedPages());
  const int affordable = windows_.end() + room / windows_.tables();
  windows_.Cover(std::min(WindowEnd(windows_.first(), length), affordable));
}

std::vector<int> Residence::BoundariesToSave(int first, int end, int length) const {
  std::vector<int> boundaries;
  if (states_.tables() == 0 || !table_.caching()) return boundaries;
  const int chunk_tokens = grid_.chunk_tokens;
  if (!options_.reuse_replies) end = std::min(end, kept_.prompt_tokens);
  // From the last boundary of its known tokens on, any may turn out to be where it ends.
  for (int boundary = end / chunk_tokens; boundary > first / chunk_tokens; --boundary) {
    if (boundary >= length / chunk_tokens || kept_.KeepsState(grid_, boundary)) {
      boundaries.push_back(boundary);
    }
  }
  std::ranges::stable_partition(boundaries, [&](int boundary) {
    return boundary == kept_.LastOfPrompt(grid_) || boundary == kept_.fork;
  });
  boundaries.resize(std::min<size_t>(boundaries.size(), kMostSavedStates - 1));
  return boundaries;
}

// Only one is promised, so that a prompt's state is kept however full the pool is.
int Residence::BlanksToOpen(int boundary, int length) const {
  return table_.caching() && length / grid_.chunk_tokens > boundary;
}

void Residence::PrepareStates(int first, int length) {
  const int soon = first + rows_of_lead() + (options_.make_drafter ? options_.draft_tokens : 0);
  const int end = std::max(soon, std::min(first + options_.runner_limits().max_rows, length));
  states_.Prepare(first, BoundariesToSave(first, end, length).size());
}

void Residence::PlanStates(int first, int rows, int drafts, int length, StatePlan& plan) {
  states_.Plan(first + rows - 1, BoundariesToSave(first, first + rows + drafts, length), plan);
}

void Residence::SettleStates(std::span<const TokenId> canonical) {
  const int end = std::ssize(canonical) / grid_.chunk_tokens;
  while (const std::optional<int> boundary = states_.SettleNext(end)) {
    if (kept_.KeepsState(grid_, *boundary)) states_.PublishLatest(table_.keys());
  }
}

// With lower tiers, a page's chunk must first be copied out.
int Residence::rows_of_lead() const {
  constexpr int kRowsToEmptyAPage = 8;
  return tiers_ != nullptr ? kRowsToEmptyAPage : 1;
}

bool Residence::IsBusy(int chunk) const {
  for (int table = 1; table <= windows_.tables(); ++table) {
    if (tiers_->IsBusy(windows_.PageOf(chunk, table))) return true;
  }
  return tiers_->IsBusy(table_.pages()[chunk]);
}

bool Residence::AnyIsBusy(std::span<const int32_t> pages) const {
  return std::ranges::any_of(pages, [&](int32_t page) { return tiers_->IsBusy(page); });
}

int Residence::WritableRows(int first, int rows) const {
  const int chunk_tokens = grid_.chunk_tokens;
  if (windows_.tables() > 0) rows = std::min(rows, windows_.end() * chunk_tokens - first);
  if (tiers_ == nullptr) return rows;
  if (AnyIsBusy(states_.running())) return 0;
  // A reply goes on up to the row that would save a state, and a prefill stays on the grid.
  if (const int done = first % chunk_tokens;
      done + rows >= chunk_tokens && AnyIsBusy(states_.blanks())) {
    rows = done > 0 ? chunk_tokens - 1 - done : 0;
  }
  int end = first;
  while (end < first + rows && !IsBusy(end / chunk_tokens)) {
    end += chunk_tokens - end % chunk_tokens;
  }
  return std::min(end - first, rows);
}

void Residence::Publish(std::span<const TokenId> canonical) {
  table_.Publish(canonical);
  if (!table_.caching()) return;
  SettleStates(canonical);
  for (; published_ < std::ssize(canonical) / grid_.chunk_tokens; ++published_) {
    if (kept_.Need(grid_, published_)) windows_.Publish(published_, table_.keys()[published_]);
  }
}

void Residence::PublishEnd(std::span<const TokenId> canonical) {
  table_.Publish(canonical);
  if (!table_.caching()) return;
  SettleStates(canonical);
  states_.PublishLatest(table_.keys());
  if (windows_.tables() == 0) return;
  const int end = std::ssize(canonical) / grid_.chunk_tokens;
  const int first = std::max(windows_.first(), KeptBoundaries::FirstChunkForEnd(grid_, end));
  for (int chunk = first; chunk < end; ++chunk) windows_.Publish(chunk, table_.keys()[chunk]);
}

void Residence::StopCaching() {
  table_.StopCaching();
  restore_.reset();  // Or it might fetch chunks after their purge.
}

}  // namespace reprise
