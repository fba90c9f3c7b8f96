#include "tests/bench/raw_rates.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/file.h"
#include "common/base/unique_fd.h"
#include "kernels/host/machine.h"

namespace reprise {
namespace {

using enum CopyDirection;

// Starts one round of copies in a direction, and returns how many batches that direction has had.
using StartRound = std::function<StatusOr<int64_t>(CopyDirection)>;
using CountFinished = std::function<StatusOr<int64_t>(CopyDirection)>;

StatusOr<CopyRates> TimeRounds(int64_t bytes, const StartRound& start,
                               const CountFinished& count_finished) {
  const auto best_rate = [&](const std::vector<CopyDirection>& directions) -> StatusOr<double> {
    double best = 0;
    for (int round = 0; round < 4; ++round) {
      const absl::Time began = absl::Now();
      std::vector<int64_t> started;
      for (const CopyDirection direction : directions) {
        ASSIGN_OR_RETURN(started.emplace_back(), start(direction));
      }
      for (size_t i = 0; i < directions.size();) {
        ASSIGN_OR_RETURN(const int64_t finished, count_finished(directions[i]));
        i += finished == started[i];
      }
      best = std::max(best, bytes / absl::ToDoubleSeconds(absl::Now() - began));
    }
    return best;
  };
  CopyRates rates;
  ASSIGN_OR_RETURN(rates.to_host, best_rate({kToHost}));
  ASSIGN_OR_RETURN(rates.to_device, best_rate({kToDevice}));
  ASSIGN_OR_RETURN(rates.each_way, best_rate({kToHost, kToDevice}));
  return rates;
}

}  // namespace

StatusOr<CopyRates> MeasureBus(Backend& backend) {
  constexpr int64_t kBytes = 256 << 20;
  ASSIGN_OR_RETURN(const Buffer host, backend.AllocatePinned(2 * kBytes));
  ASSIGN_OR_RETURN(const Buffer device, backend.Allocate(2 * kBytes));
  std::fill_n(host.get(), 2 * kBytes, std::byte{1});
  RETURN_IF_ERROR(backend.CopyToDevice({host.get(), 2 * kBytes}, device.get()));
  std::array<std::unique_ptr<CopyQueue>, 2> queues;
  std::array<int64_t, 2> batches{};
  for (const CopyDirection direction : {kToHost, kToDevice}) {
    ASSIGN_OR_RETURN(queues[static_cast<int>(direction)], backend.MakeCopyQueue(direction));
  }
  const auto start = [&](CopyDirection direction) -> StatusOr<int64_t> {
    const int half = static_cast<int>(direction);
    const StridedCopy copy = {
        .device = &device[half * kBytes], .host = &host[half * kBytes], .row_bytes = kBytes};
    RETURN_IF_ERROR(queues[half]->Start({&copy, 1}));
    return ++batches[half];
  };
  return TimeRounds(kBytes, start, [&](CopyDirection direction) {
    return queues[static_cast<int>(direction)]->CountFinished();
  });
}

StatusOr<CopyRates> MeasurePageCopies(PageMover& mover, int pages) {
  const int each_way = std::min(pages / 2, 64);
  ASSIGN_OR_RETURN(const Buffer memory, mover.AllocateImages(2 * each_way));
  std::vector<PageCopy> copies(2 * each_way);
  for (int page = 0; page < 2 * each_way; ++page) {
    copies[page] = {page, &memory[page * mover.image_bytes()]};
  }
  RETURN_IF_ERROR(mover.Start(kToHost, copies));  // So that loads bring back what was there.
  std::array<int64_t, 2> batches{};
  batches[static_cast<int>(kToHost)] = 1;
  const auto start = [&](CopyDirection direction) -> StatusOr<int64_t> {
    const int half = static_cast<int>(direction);
    RETURN_IF_ERROR(mover.Start(direction, std::span(copies).subspan(half * each_way, each_way)));
    return ++batches[half];
  };
  return TimeRounds(each_way * mover.image_bytes(), start,
                    std::bind_front(&PageMover::CountFinished, &mover));
}

Status DropFromPageCache(const std::filesystem::path& folder) {
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file || fdatasync(file.get()) != 0) return FileError("sync", path);
    posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  }
  return OkStatus();
}

StatusOr<double> MeasureDisk(const std::filesystem::path& folder, int threads) {
  constexpr int64_t kBlockBytes = 16 << 20;
  RETURN_IF_ERROR(DropFromPageCache(folder));
  const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder), {});
  ASSIGN_OR_RETURN(const Buffer blocks, AllocateHostMemory(threads * kBlockBytes, Paging::kHuge));
  std::fill_n(blocks.get(), threads * kBlockBytes, std::byte{1});
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> total = 0;
  const absl::Time began = absl::Now();
  std::vector<std::jthread> readers;
  readers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    readers.emplace_back([&, block = &blocks[thread * kBlockBytes]] {
      for (size_t i = next++; i < files.size(); i = next++) {
        const UniqueFd file(open(files[i].c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC));
        for (ssize_t got = 0; (got = read(file.get(), block, kBlockBytes)) > 0;) total += got;
      }
    });
  }
  readers.clear();
  if (total == 0) return FailedPrecondition("{} does not allow direct reads", folder.string());
  return total / absl::ToDoubleSeconds(absl::Now() - began);
}

}  // namespace reprise
