#include "worker/ranks/remote_pages.h"

#include <numeric>

#include "absl/time/clock.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/status_matchers.h"

namespace reprise::ranks {
namespace {

// A rank with three pages, of which two overflow its staging buffer and rows straddle pieces.
class RemotePagesTest : public testing::Test {
 protected:
  static constexpr int kPages = 3;
  static constexpr int kRows = 5;
  static constexpr int64_t kRowBytes = 3'500'004;
  static constexpr int64_t kSmallBytes = 256;
  static constexpr int64_t kImageBytes = kSmallBytes + kRows * kRowBytes;

  void SetUp() override {
    std::iota(memory_.begin(), memory_.end(), 0);
    auto* const base = reinterpret_cast<std::byte*>(memory_.data());
    const std::vector<PageRegion> regions = {
        {backend_.get(), base + kPages * kRows * kRowBytes, kSmallBytes},
        {backend_.get(), base, kRowBytes, kRows, 0, kPages * kRowBytes, kSmallBytes, kRowBytes}};
    auto [near, far] = Socket::Pair().value();
    leader_.emplace(std::move(near), "rank 1", absl::Minutes(4), leader_alarm_);
    rank_.emplace(std::move(far), "the leader", absl::Minutes(4), rank_alarm_);
    server_ = PageServer::Start(regions, kPages, *rank_, rank_alarm_).value();
    remote_.emplace(*leader_, regions, absl::Minutes(4));
  }

  // Between `pages` and images that lie end to end.
  static Status Copy(Copier& copier, std::span<const PageRegion> regions, CopyDirection direction,
                     std::initializer_list<int> pages, std::byte* image) {
    std::vector<StridedCopy> batch;
    for (const int page : pages) {
      for (const PageRegion& region : regions) {
        batch.push_back({region.first_page + page * region.row_bytes, region.device_stride,
                         image + region.image_offset, region.image_stride, region.row_bytes,
                         region.rows});
      }
      image += kImageBytes;
    }
    ASSIGN_OR_RETURN(const auto queue, copier.MakeCopyQueue(direction));
    RETURN_IF_ERROR(queue->Start(batch));
    while (true) {
      ASSIGN_OR_RETURN(const int64_t finished, queue->CountFinished());
      if (finished == 1) return OkStatus();
      absl::SleepFor(absl::Milliseconds(1));
    }
  }

  Status CopyRemotely(CopyDirection direction, std::initializer_list<int> pages) {
    return Copy(*remote_, remote_->regions(), direction, pages, images_.data());
  }

  bool ImagesAreOf(std::initializer_list<int> pages) {
    std::vector<std::byte> local(images_.size());
    return Copy(*backend_, remote_->regions(), CopyDirection::kToHost, pages, local.data()).ok() &&
           local == images_;
  }

  const std::unique_ptr<Backend> backend_ = MakeCpuBackend({.threads = 1}).value();
  std::vector<uint32_t> memory_ = std::vector<uint32_t>(kPages * kImageBytes / 4);
  std::vector<std::byte> images_ = std::vector<std::byte>(2 * kImageBytes);
  Alarm leader_alarm_;
  Alarm rank_alarm_;
  std::optional<Link> leader_;
  std::optional<Link> rank_;
  std::unique_ptr<PageServer> server_;
  std::optional<RemotePages> remote_;
};

TEST_F(RemotePagesTest, CopiesWhatTheRanksOwnQueueWould) {
  ASSERT_OK(CopyRemotely(CopyDirection::kToHost, {2, 0}));
  EXPECT_TRUE(ImagesAreOf({2, 0}));
  EXPECT_FALSE(ImagesAreOf({1, 2}));
  ASSERT_OK(CopyRemotely(CopyDirection::kToDevice, {1, 2}));
  EXPECT_TRUE(ImagesAreOf({1, 2}));
  EXPECT_TRUE(ImagesAreOf({1, 0}));
}

TEST_F(RemotePagesTest, AFailureOfTheRankFailsTheCopy) {
  EXPECT_THAT(CopyRemotely(CopyDirection::kToHost, {kPages + 1}),
              FailsWith(absl::StatusCode::kUnavailable, "there is no region 0 of page 4"));
}

}  // namespace
}  // namespace reprise::ranks
