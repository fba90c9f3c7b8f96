#include "worker/ranks/remote_pages.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <future>
#include <utility>

#include "absl/time/clock.h"
#include "worker/ranks/wire.h"

namespace reprise::ranks {
namespace {

// A command may have to wait behind this much.
constexpr int64_t kPieceBytes = 512 << 10;
// A copy into pages waits for the steps in flight, so each should take many pages along.
constexpr int64_t kLeastStagingBytes = 32 << 20;
constexpr absl::Duration kCopyPollInterval = absl::Microseconds(100);

// The leader sends one at a time, and each is answered. An empty message is the last.
enum class Order : int32_t {
  kPut,       // Writes `bytes` at `offset` of the staging buffer.
  kGet,       // Answers with `size` bytes from `offset`.
  kToHost,    // Copies `parts` to the staging buffer, end to end.
  kToDevice,  // Copies them from there.
};

std::string PackOrder(Order order, int64_t offset, int64_t size, const std::string& bytes = "",
                      const std::vector<PagePart>& parts = {}) {
  return Pack(order, offset, size, bytes, parts);
}

int64_t StagingBytes(std::span<const PageRegion> regions) {
  int64_t bytes = kLeastStagingBytes;
  for (const PageRegion& region : regions) bytes = std::max(bytes, region.rows * region.row_bytes);
  return bytes;
}

}  // namespace

class RemotePages::Queue final : public CopyQueue {
 public:
  Queue(RemotePages& pages, CopyDirection direction) : pages_(pages), direction_(direction) {}

  ~Queue() override {
    if (!running_.empty()) running_.back().wait();
  }

  Status Start(std::span<const StridedCopy> batch) override {
    const auto task = std::make_shared<std::packaged_task<Status()>>(
        [this, copies = std::vector(batch.begin(), batch.end())] {
          return pages_.Copy(direction_, copies);
        });
    running_.push_back(task->get_future());
    pages_.copier_.Post([task] { (*task)(); });
    return OkStatus();
  }

  StatusOr<int64_t> CountFinished() override {
    for (; !running_.empty(); running_.pop_front(), ++finished_) {
      if (running_.front().wait_for(std::chrono::seconds(0)) != std::future_status::ready) break;
      RETURN_IF_ERROR(running_.front().get());
    }
    return finished_;
  }

 private:
  RemotePages& pages_;
  const CopyDirection direction_;
  std::deque<std::shared_future<Status>> running_;
  int64_t finished_ = 0;
};

RemotePages::RemotePages(Link& link, std::vector<PageRegion> regions, absl::Duration patience)
    : link_(link), regions_(std::move(regions)), patience_(patience) {
  for (PageRegion& region : regions_) {
    region.backend = this;
    region.remote = true;
  }
}

RemotePages::~RemotePages() { link_.Send(FrameKind::kPages, ""); }

StatusOr<Buffer> RemotePages::AllocatePinned(int64_t) {
  return Unimplemented("images lie in the leader's own memory");
}

StatusOr<std::unique_ptr<CopyQueue>> RemotePages::MakeCopyQueue(CopyDirection direction) {
  return std::make_unique<Queue>(*this, direction);
}

Status RemotePages::Copy(CopyDirection direction, std::span<const StridedCopy> batch) {
  const int64_t room = StagingBytes(regions_);
  for (auto copy = batch.begin(); copy != batch.end();) {
    std::vector<PagePart> parts;
    std::vector<std::span<std::byte>> rows;
    int64_t bytes = 0;
    for (; copy != batch.end() && bytes + copy->rows * copy->row_bytes <= room; ++copy) {
      parts.push_back(PartOf(*copy));
      for (int row = 0; row < copy->rows; ++row) {
        rows.emplace_back(copy->host + row * copy->host_stride, copy->row_bytes);
      }
      bytes += copy->rows * copy->row_bytes;
    }
    if (direction == CopyDirection::kToDevice) {
      RETURN_IF_ERROR(PutStaged(rows));
      RETURN_IF_ERROR(Ask(PackOrder(Order::kToDevice, 0, 0, "", parts)).status());
    } else {
      RETURN_IF_ERROR(Ask(PackOrder(Order::kToHost, 0, 0, "", parts)).status());
      RETURN_IF_ERROR(GetStaged(rows, bytes));
    }
  }
  return OkStatus();
}

// It is of the nearest region that has its shape, and a page that starts there. Regions of several
// tables may overlap, but any two of these would make the same copy.
PagePart RemotePages::PartOf(const StridedCopy& copy) const {
  const auto distance = [&](const PageRegion& region) {
    const uintptr_t bytes =
        reinterpret_cast<uintptr_t>(copy.device) - reinterpret_cast<uintptr_t>(region.first_page);
    const bool fits = region.rows == copy.rows && region.row_bytes == copy.row_bytes &&
                      region.device_stride == copy.device_stride && bytes % region.stride() == 0;
    return fits ? bytes : UINTPTR_MAX;
  };
  const auto region = std::ranges::min_element(regions_, {}, distance);
  return {.region = static_cast<int32_t>(region - regions_.begin()),
          .page = static_cast<int32_t>(distance(*region) / region->stride())};
}

Status RemotePages::PutStaged(Rows rows) {
  std::string piece;
  int64_t offset = 0;
  const auto send = [&] {
    const std::string order = PackOrder(Order::kPut, offset, std::ssize(piece), piece);
    offset += std::ssize(piece);
    piece.clear();
    return Ask(order).status();
  };
  for (std::span<std::byte> row : rows) {
    while (!row.empty()) {
      if (std::ssize(piece) == kPieceBytes) RETURN_IF_ERROR(send());
      const size_t taken = std::min(row.size(), kPieceBytes - piece.size());
      piece.append(reinterpret_cast<const char*>(row.data()), taken);
      row = row.subspan(taken);
    }
  }
  return send();
}

Status RemotePages::GetStaged(Rows rows, int64_t bytes) {
  std::string piece;
  std::string_view unread;
  int64_t offset = 0;
  for (std::span<std::byte> row : rows) {
    while (!row.empty()) {
      if (unread.empty()) {
        const int64_t size = std::min(kPieceBytes, bytes - offset);
        ASSIGN_OR_RETURN(piece, Ask(PackOrder(Order::kGet, offset, size)));
        if (std::ssize(piece) != size) {
          return DataLoss("a rank sent {} bytes of its pages for {}", piece.size(), size);
        }
        offset += size;
        unread = piece;
      }
      const size_t taken = unread.copy(reinterpret_cast<char*>(row.data()), row.size());
      unread.remove_prefix(taken);
      row = row.subspan(taken);
    }
  }
  return OkStatus();
}

StatusOr<std::string> RemotePages::Ask(const std::string& order) {
  link_.Send(FrameKind::kPages, order);
  return link_.Receive(FrameKind::kPages, patience_);
}

StatusOr<std::unique_ptr<PageServer>> PageServer::Start(std::vector<PageRegion> regions, int pages,
                                                        Link& link, Alarm& alarm) {
  std::unique_ptr<PageServer> server(new PageServer(std::move(regions), pages, link, alarm));
  Copier& backend = *server->regions_.front().backend;
  ASSIGN_OR_RETURN(server->staging_, backend.AllocatePinned(StagingBytes(server->regions_)));
  for (const CopyDirection direction : {CopyDirection::kToHost, CopyDirection::kToDevice}) {
    ASSIGN_OR_RETURN(server->queues_[static_cast<int>(direction)],
                     backend.MakeCopyQueue(direction));
  }
  server->thread_ = std::jthread([&self = *server] { self.alarm_.Raise(self.Serve()); });
  return server;
}

Status PageServer::Serve() {
  while (true) {
    const StatusOr<std::string> message = link_.Receive(FrameKind::kPages);
    if (!message.ok() || message->empty()) return OkStatus();  // The link raises its own alarm.
    ASSIGN_OR_RETURN(const std::string answer, Execute(*message));
    link_.Send(FrameKind::kPages, answer);
  }
}

StatusOr<std::string> PageServer::Execute(std::string_view message) {
  Order order{};
  int64_t offset = 0;
  int64_t size = 0;
  std::string bytes;
  std::vector<PagePart> parts;
  RETURN_IF_ERROR(Unpack(message, order, offset, size, bytes, parts));
  ASSIGN_OR_RETURN(const std::span<std::byte> staged, Staged(offset, size));
  switch (order) {
    case Order::kPut:
      bytes.copy(reinterpret_cast<char*>(staged.data()), staged.size());
      return "";
    case Order::kGet:
      return std::string(reinterpret_cast<const char*>(staged.data()), staged.size());
    case Order::kToHost:
      RETURN_IF_ERROR(Copy(CopyDirection::kToHost, parts));
      return "";
    case Order::kToDevice:
      RETURN_IF_ERROR(Copy(CopyDirection::kToDevice, parts));
      return "";
  }
  return Internal("unknown order {} for pages", static_cast<int>(order));
}

Status PageServer::Copy(CopyDirection direction, std::span<const PagePart> parts) {
  std::vector<StridedCopy> batch;
  int64_t offset = 0;
  for (const auto [index, page] : parts) {
    if (index < 0 || index >= std::ssize(regions_) || page < 0 || page >= pages_) {
      return InvalidArgument("there is no region {} of page {}", index, page);
    }
    const PageRegion& region = regions_[index];
    ASSIGN_OR_RETURN(const std::span<std::byte> staged,
                     Staged(offset, region.rows * region.row_bytes));
    offset += std::ssize(staged);
    batch.push_back({.device = region.first_page + page * region.stride(),
                     .device_stride = region.device_stride,
                     .host = staged.data(),
                     .host_stride = region.row_bytes,
                     .row_bytes = region.row_bytes,
                     .rows = region.rows});
  }
  CopyQueue& queue = *queues_[static_cast<int>(direction)];
  RETURN_IF_ERROR(queue.Start(batch));
  for (const int64_t started = ++batches_[static_cast<int>(direction)];;) {
    ASSIGN_OR_RETURN(const int64_t finished, queue.CountFinished());
    if (finished == started) return OkStatus();
    RETURN_IF_ERROR(alarm_.status());
    absl::SleepFor(kCopyPollInterval);
  }
}

StatusOr<std::span<std::byte>> PageServer::Staged(int64_t offset, int64_t bytes) const {
  if (offset < 0 || bytes < 0 || bytes > StagingBytes(regions_) - offset) {
    return InvalidArgument("{} bytes from {} on lie outside the staging buffer", bytes, offset);
  }
  return std::span(staging_.get() + offset, bytes);
}

}  // namespace reprise::ranks
