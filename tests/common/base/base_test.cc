#include <nlohmann/json.hpp>

#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/log_queue.h"
#include "common/base/sha256.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace reprise {
namespace {

using absl::StatusCode;

TEST(Sha256Test, MatchesTheStandardVectorAndRestartsAfterFinish) {
  Sha256 hasher;
  for (int use = 0; use < 2; ++use) {
    EXPECT_EQ(ToHex(hasher.Add("a").Add("bc").Finish()),
              "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  }
}

TEST(JsonTest, KeepsKeyOrderAndTheLaterDuplicate) {
  ASSERT_OK_AND_ASSIGN(const Json value,
                       ParseJson("\xEF\xBB\xBF{\"b\":1,\r\n\"a\":[2.5,{}],\"b\":{\"c\":null}}"));
  EXPECT_EQ(DumpJson(value), R"({"b":{"c":null},"a":[2.5,{}]})");
}

TEST(JsonTest, RefusesDeepNestingAndBadSyntaxWithoutQuotingTheInput) {
  EXPECT_OK(ParseJson("[[[]]]", 3));
  EXPECT_THAT(ParseJson("[[[[]]]]", 3), FailsWith(StatusCode::kInvalidArgument, "more than 3"));
  const StatusOr<Json> broken = ParseJson("{\"secret\xFF\": 1}");
  EXPECT_THAT(broken, FailsWith(StatusCode::kInvalidArgument, "line 1, column 9"));
  EXPECT_EQ(MessageOf(broken.status()).find("secret"), std::string_view::npos);
}

TEST(JsonTest, RefusesWhatFollowsANul) {
  EXPECT_THAT(ParseJson(std::string_view("{}\0more", 7)),
              FailsWith(StatusCode::kInvalidArgument, "byte 2 is NUL"));
}

TEST(FileTest, ReadsWhatWasWrittenAndNamesAMissingFile) {
  const TempDir dir;
  const std::string content(100'000, 'x');
  ASSERT_OK(WriteFileAtomically(dir.path() / "a", content));
  EXPECT_EQ(ReadFile(dir.path() / "a").value_or(""), content);
  EXPECT_THAT(ReadFile(dir.path() / "absent"), FailsWith(StatusCode::kNotFound, "absent"));
  EXPECT_THAT(ReadFile(dir.path()), FailsWith(StatusCode::kFailedPrecondition, "directory"));
}

TEST(LogTest, AJsonLineParsesWhateverItsFieldsHold) {
  ASSERT_OK(ConfigureLogs("test", "info", "json"));
  testing::internal::CaptureStderr();
  LogDebug("below the level");
  LogInfo("served", {{"tokens", 7}, {"id", "a\"\n\xFF"}});
  FlushLogs();
  ASSERT_OK_AND_ASSIGN(const Json line, ParseJson(testing::internal::GetCapturedStderr()));
  EXPECT_EQ(line["message"], "served");
  EXPECT_EQ(line["tokens"], 7);
  EXPECT_EQ(line["id"], "a\"\n\xEF\xBF\xBD");
}

}  // namespace
}  // namespace reprise
