#include "scheduler/request/open_streams.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using absl::StatusCode;

class ReplyStreamTest : public ::testing::Test {
 protected:
  ReplyStreamTest() {
    stream_->OnAbort([this] { ++stops_; });
    streams_.Add(stream_);
  }

  void WriteText(const std::string& text) {
    v1::GenerateResponse message;
    message.mutable_delta()->set_text(text);
    message.mutable_delta()->add_token_ids(1);
    stream_->Write(message);
  }
  void WriteFinish() {
    v1::GenerateResponse message;
    message.mutable_finish();
    stream_->Write(message);
  }
  // Something must be there to read.
  StatusOr<v1::GenerateResponse> Next() {
    std::optional<StatusOr<v1::GenerateResponse>> next;
    stream_->Read([&](auto message) { next = std::move(message); });
    return next.value();
  }
  void SweepAt(int seconds) { streams_.Sweep(absl::FromUnixSeconds(seconds), absl::Seconds(60)); }

  int stops_ = 0;
  int stalls_ = 0;
  const std::shared_ptr<ReplyStream> stream_ =
      std::make_shared<ReplyStream>(100, [this] { ++stalls_; });
  OpenStreams streams_;
};

TEST_F(ReplyStreamTest, MergesDeltasThatWait) {
  WriteText("one ");
  WriteText("two");
  WriteFinish();
  const v1::Delta delta = Next()->delta();
  EXPECT_EQ(delta.text(), "one two");
  EXPECT_EQ(delta.token_ids_size(), 2);
  EXPECT_TRUE(Next()->has_finish());
  SweepAt(0);
  EXPECT_EQ(streams_.size(), 0);
  EXPECT_EQ(stops_, 0);
}

TEST_F(ReplyStreamTest, AFailureFollowsWhatCameBeforeIt) {
  WriteText("one");
  stream_->Fail(Unavailable("lost"));
  EXPECT_EQ(Next()->delta().text(), "one");
  EXPECT_THAT(Next(), FailsWith(StatusCode::kUnavailable, "lost"));
}

TEST_F(ReplyStreamTest, OnlyUnreadOutputCountsAgainstTheLimit) {
  for (int i = 0; i < 10; ++i) {
    WriteText(std::string(60, 'a'));
    ASSERT_OK(Next());
  }
  WriteText(std::string(60, 'a'));
  WriteText(std::string(60, 'a'));
  WriteFinish();
  EXPECT_EQ(stops_, 1);
  EXPECT_THAT(Next(), FailsWith(StatusCode::kResourceExhausted, "100 bytes"));
}

TEST_F(ReplyStreamTest, CancellingAnswersAPendingReadAndStopsLaterWorkToo) {
  Status answer;
  stream_->Read([&](const auto& message) { answer = message.status(); });
  stream_->Cancel();
  stream_->Cancel();
  EXPECT_THAT(answer, FailsWith(StatusCode::kCancelled, ""));
  stream_->OnAbort([this] { ++stops_; });
  EXPECT_EQ(stops_, 2);
}

TEST_F(ReplyStreamTest, AReaderStallsOnlyWhileSomethingWaitsForIt) {
  SweepAt(0);
  SweepAt(1000);
  WriteText("one");
  SweepAt(1001);
  ASSERT_OK(Next());
  WriteText("two");
  SweepAt(1050);
  SweepAt(1100);
  EXPECT_EQ(stalls_, 0);
  SweepAt(1110);
  EXPECT_EQ(std::tuple(stalls_, stops_, streams_.size()), std::tuple(1, 1, 0));
}

}  // namespace
}  // namespace reprise
