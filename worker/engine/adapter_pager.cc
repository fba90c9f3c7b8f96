#include "worker/engine/adapter_pager.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

namespace reprise {
namespace {

// The first offset with `bytes` free after it. `taken` has each run's end by its start.
std::optional<int64_t> FirstGap(const std::map<int64_t, int64_t>& taken, int64_t bytes) {
  for (int64_t free_from = 0; const auto [start, end] : taken) {
    if (start - free_from >= bytes) return free_from;
    free_from = end;
  }
  return std::nullopt;
}

}  // namespace

Status AdapterPager::Place(std::span<Sequence* const> sequences) {
  if (bytes_ == 0) return OkStatus();
  ++now_;
  NoteNeeds(sequences);
  RETURN_IF_ERROR(CopyAwaited());
  for (Sequence* sequence : sequences) {
    const Adapter* adapter = sequence->request().adapter.get();
    if (adapter == nullptr) continue;
    const auto found = residents_.find(adapter->hash);
    sequence->PlaceAdapter(found != residents_.end() && found->second.is_ready()
                               ? static_cast<int32_t>(found->second.offset / kAdapterAlignment)
                               : kNoAdapter);
  }
  return OkStatus();
}

void AdapterPager::NoteNeeds(std::span<Sequence* const> sequences) {
  std::set<std::string_view> missing;
  for (const Sequence* sequence : sequences) {
    const std::shared_ptr<const Adapter>& adapter = sequence->request().adapter;
    if (adapter == nullptr || !sequence->holds_pages()) continue;
    if (const auto found = residents_.find(adapter->hash); found != residents_.end()) {
      found->second.needed_at = now_;
    } else if (missing.insert(adapter->hash).second &&
               std::ranges::find(awaited_, adapter->hash, &Adapter::hash) == awaited_.end()) {
      awaited_.push_back(adapter);
    }
  }
  // A copy that has begun is finished, whether or not its requests have left.
  std::erase_if(awaited_, [&](const std::shared_ptr<const Adapter>& adapter) {
    return !missing.contains(adapter->hash) && !residents_.contains(adapter->hash);
  });
}

Status AdapterPager::CopyAwaited() {
  for (int64_t budget = kPieceBytes; budget > 0 && !awaited_.empty();) {
    const Adapter& adapter = *awaited_.front();
    if (!residents_.contains(adapter.hash)) {
      const std::optional<int64_t> offset = MakeRoom(adapter.bytes());
      if (!offset) break;
      residents_[adapter.hash] = {.offset = *offset, .bytes = adapter.bytes(), .needed_at = now_};
    }
    Resident& resident = residents_.at(adapter.hash);
    const int64_t size = std::min(budget, resident.bytes - resident.copied);
    std::vector<std::span<const std::byte>> pieces;
    pieces.reserve(adapter.images.size());
    for (const std::vector<std::byte>& image : adapter.images) {
      pieces.push_back(std::span(image).subspan(resident.copied, size));
    }
    RETURN_IF_ERROR(runner_.WriteAdapters(resident.offset + resident.copied, pieces));
    budget -= size;
    resident.copied += size;
    resident.ready_at = now_;
    if (resident.is_ready()) awaited_.pop_front();
  }
  return OkStatus();
}

std::optional<int64_t> AdapterPager::MakeRoom(int64_t bytes) {
  std::map<int64_t, int64_t> taken = {{bytes_, bytes_}};
  std::vector<const Resident*> may_go;
  for (const auto& [hash, resident] : residents_) {
    taken[resident.offset] = resident.offset + resident.bytes;
    if (resident.needed_at < now_ || now_ - resident.ready_at >= kTurn) may_go.push_back(&resident);
  }
  std::ranges::sort(may_go, {}, [](const Resident* resident) {
    return std::pair(resident->needed_at, resident->ready_at);
  });
  std::optional<int64_t> offset = FirstGap(taken, bytes);
  for (auto next = may_go.begin(); !offset && next != may_go.end(); ++next) {
    taken.erase((*next)->offset);
    offset = FirstGap(taken, bytes);
  }
  if (!offset) return std::nullopt;
  std::erase_if(residents_, [&](const auto& entry) {
    const Resident& resident = entry.second;
    return resident.offset < *offset + bytes && *offset < resident.offset + resident.bytes;
  });
  return offset;
}

}  // namespace reprise
