#include "common/flags/flag_set.h"

#include <unistd.h>

#include <array>

#include "absl/time/time.h"
#include "common/flags/ready_report.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::ExitedWithCode;
using ::testing::HasSubstr;
using Arguments = std::vector<std::string>;

auto IsMistake(const char* fragment) {
  return FailsWith(absl::StatusCode::kInvalidArgument, fragment);
}

class FlagSetTest : public ::testing::Test {
 protected:
  FlagSetTest() {
    flags.Add("grpc-port", &port, "Where to listen");
    flags.Add("prefix-cache", &cache, "Reuse prefixes");
    flags.Add("seed", &seed, "The seed");
    flags.Add("kv-dir", &folder, "A folder");
    flags.Add("timeout", &timeout, "How long");
  }

  FlagSet flags{"tool", "Does things."};
  int port = 50051;
  bool cache = true;
  std::optional<int64_t> seed;
  std::filesystem::path folder;
  absl::Duration timeout = absl::Seconds(3);
};

TEST_F(FlagSetTest, ReadsBothSpellingsAndKeepsTheLast) {
  ASSERT_OK(flags.Parse(Arguments{"--grpc-port", "1", "--grpc-port=2", "--seed", "-7", "--kv-dir",
                                  "a=b", "--timeout=250ms"}));
  EXPECT_EQ(port, 2);
  EXPECT_EQ(seed, -7);
  EXPECT_EQ(folder, "a=b");
  EXPECT_EQ(timeout, absl::Milliseconds(250));
  EXPECT_TRUE(flags.WasGiven("seed"));
  EXPECT_FALSE(flags.WasGiven("prefix-cache"));
}

TEST_F(FlagSetTest, ReadsEverySpellingOfABoolean) {
  for (const Arguments& off : {Arguments{"--prefix-cache=false"}, Arguments{"--no-prefix-cache"},
                               Arguments{"--prefix-cache", "false"}}) {
    ASSERT_OK(flags.Parse(off));
    EXPECT_FALSE(cache);
    ASSERT_OK(flags.Parse(Arguments{"--prefix-cache", "--seed=1"}));
    EXPECT_TRUE(cache);
  }
}

TEST_F(FlagSetTest, BindsPositionals) {
  std::string model;
  flags.AddPositional("MODEL", &model, "Which");
  EXPECT_THAT(flags.Parse({}), IsMistake("MODEL is missing"));
  ASSERT_OK(flags.Parse(Arguments{"--prefix-cache", "a/b"}));
  EXPECT_EQ(model, "a/b");
  ASSERT_OK(flags.Parse(Arguments{"--", "--odd"}));
  EXPECT_EQ(model, "--odd");
  EXPECT_THAT(flags.Parse(Arguments{"a", "b"}), IsMistake("unexpected argument 'b'"));
}

TEST_F(FlagSetTest, NamesEachMistake) {
  const std::pair<Arguments, const char*> cases[] = {
      {{"--grpc_port=1"}, "unknown flag --grpc_port; did you mean --grpc-port?"},
      {{"--port=1"}, "did you mean --grpc-port?"},
      {{"-seed=1"}, "did you mean --seed?"},
      {{"--no-seed"}, "unknown flag --no-seed"},
      {{"--no-prefix-cache=true"}, "takes no value"},
      {{"--seed"}, "--seed needs a value"},
      {{"--kv-dir", "--seed=1"}, "--kv-dir needs a value"},
      {{"--grpc-port=99999999999"}, "--grpc-port cannot be '99999999999': expected a whole"},
      {{"--prefix-cache=maybe"}, "expected true or false"}};
  for (const auto& [arguments, message] : cases) {
    EXPECT_THAT(flags.Parse(arguments), IsMistake(message));
  }
  EXPECT_EQ(MessageOf(flags.Parse(Arguments{"--elephant"})), "unknown flag --elephant");
}

TEST_F(FlagSetTest, HandsIncludedFlagsToTheirOwners) {
  FlagSet launcher("launcher", "Launches");
  int own_seed = 0;
  launcher.Add("seed", &own_seed, "Also here");
  launcher.Include(flags, {"grpc-port"});
  ASSERT_OK(launcher.Parse(Arguments{"--seed", "4", "--no-prefix-cache", "--log-level=debug"}));
  EXPECT_EQ(own_seed, 4);
  EXPECT_EQ(seed, 4);
  EXPECT_THAT(flags.GivenArguments(),
              ElementsAre("--log-level=debug", "--prefix-cache=false", "--seed=4"));
  EXPECT_THAT(launcher.Parse(Arguments{"--grpc-port=1"}), IsMistake("unknown flag"));
}

TEST_F(FlagSetTest, HelpShowsDefaults) {
  EXPECT_THAT(flags.Help(), AllOf(HasSubstr("Usage: tool"), HasSubstr("--grpc-port N"),
                                  HasSubstr("Where to listen (default: 50051)"),
                                  HasSubstr("The seed\n"), HasSubstr("--log-level")));
}

TEST_F(FlagSetTest, ExitsAsAShellExpects) {
  EXPECT_EXIT(flags.ParseOrExit(Arguments{"--version"}), ExitedWithCode(0), "");
  EXPECT_EXIT(flags.ParseOrExit(Arguments{"--sed=1"}), ExitedWithCode(2), "tool: unknown flag");
  EXPECT_EXIT(flags.ParseOrExit(Arguments{"--log-level=loud"}), ExitedWithCode(2), "loud");
}

TEST(ReadyReportTest, CrossesAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ReportReady(ends[1], {.grpc_port = 41000, .http_port = 8000});
  std::string line(100, '\0');
  line.resize(read(ends[0], line.data(), line.size()));
  close(ends[0]);
  ASSERT_OK_AND_ASSIGN(const ReadyReport report, ParseReadyReport(line));
  EXPECT_EQ(report.grpc_port, 41000);
  EXPECT_EQ(report.http_port, 8000);
  EXPECT_THAT(ParseReadyReport("ready"), IsMistake("not a report"));
}

}  // namespace
}  // namespace reprise
