// The KV pages of a rank in another process, which the leader copies over that rank's link. So the
// leader alone has lower tiers, and they hold whole images, as if every rank were its thread.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "common/base/task_queue.h"
#include "worker/model/model.h"
#include "worker/ranks/link.h"

namespace reprise::ranks {

// One region of one page.
struct PagePart {
  int32_t region = 0;
  int32_t page = 0;
};

// The leader's end. Copies run on a thread of its own, in pieces so small that commands pass
// between them. Destroying it ends the PageServer at the other end.
class RemotePages final : public Copier {
 public:
  // `regions` are the rank's own. It has `patience` for each answer. `link` outlives this.
  RemotePages(Link& link, std::vector<PageRegion> regions, absl::Duration patience);
  ~RemotePages() override;

  // The rank's regions, with this as their backend.
  const std::vector<PageRegion>& regions() const { return regions_; }

  StatusOr<Buffer> AllocatePinned(int64_t bytes) override;
  // Its copies are of whole regions of a page.
  StatusOr<std::unique_ptr<CopyQueue>> MakeCopyQueue(CopyDirection direction) override;

 private:
  class Queue;
  using Rows = std::span<const std::span<std::byte>>;

  Status Copy(CopyDirection direction, std::span<const StridedCopy> batch);
  PagePart PartOf(const StridedCopy& copy) const;
  Status PutStaged(Rows rows);
  Status GetStaged(Rows rows, int64_t bytes);
  StatusOr<std::string> Ask(const std::string& order);

  Link& link_;
  std::vector<PageRegion> regions_;
  const absl::Duration patience_;
  TaskQueue copier_{1};
};

// The rank's end, which copies between its pages and a staging buffer, beside its steps. A link
// has one at a time. Any failure raises the alarm. Destroying it waits until the RemotePages has
// gone, the link is closed or the alarm is raised.
class PageServer {
 public:
  // The runner that has `regions` and `pages` outlives the server, as do `link` and `alarm`.
  static StatusOr<std::unique_ptr<PageServer>> Start(std::vector<PageRegion> regions, int pages,
                                                     Link& link, Alarm& alarm);

 private:
  PageServer(std::vector<PageRegion> regions, int pages, Link& link, Alarm& alarm)
      : regions_(std::move(regions)), pages_(pages), link_(link), alarm_(alarm) {}

  Status Serve();
  StatusOr<std::string> Execute(std::string_view message);
  Status Copy(CopyDirection direction, std::span<const PagePart> parts);
  StatusOr<std::span<std::byte>> Staged(int64_t offset, int64_t bytes) const;

  const std::vector<PageRegion> regions_;
  const int pages_;
  Link& link_;
  Alarm& alarm_;
  Buffer staging_;
  std::array<std::unique_ptr<CopyQueue>, 2> queues_;  // By direction.
  std::array<int64_t, 2> batches_{};
  std::jthread thread_;
};

}  // namespace reprise::ranks
