// The rig checks each pick's logits, and these tests check the tokens against plain definitions.
#include <numeric>
#include <regex>

#include "tests/worker/engine/engine_rig.h"
#include "worker/verify/probe_drafters.h"

namespace reprise {
namespace {

constexpr TokenId kEndOfText = 0;
constexpr TokenId kOpenThought = 1;
constexpr TokenId kCloseThought = 2;

// After three special tokens come the letters, and then pairs of them.
std::string SpellingOf(TokenId id) {
  if (id < 3) return std::array{"<end>", "<think>", "</think>"}[id];
  const std::string last(1, static_cast<char>('a' + (id - 3) % 26));
  return id < 29 ? last : static_cast<char>('a' + (id - 29) / 26 % 26) + last;
}

std::string SpellingOf(std::span<const TokenId> ids) {
  std::string text;
  for (const TokenId id : ids) text += SpellingOf(id);
  return text;
}

class ConstraintsTest : public testing::TestWithParam<int> {
 protected:
  static EngineOptions Options(int pipeline_depth = GetParam()) {
    static const auto vocabulary = std::make_shared<Lazy<Vocabulary>>([] {
      std::vector<Vocabulary::Token> tokens(FakeRunner::kTraits.vocabulary);
      for (TokenId id = 0; id < FakeRunner::kPoison; ++id) tokens[id] = {SpellingOf(id), id < 3};
      return Vocabulary(std::move(tokens));
    });
    vocabulary->Get().IgnoreError();
    EngineOptions options = SmallEngine(pipeline_depth);
    options.vocabulary = vocabulary;
    options.mask_threads = 3;
    return options;
  }

  static Request Under(const std::string& grammar, uint64_t seed = 1, int prompt_tokens = 20) {
    Request request = Prompt(seed, prompt_tokens, 60);
    request.constraint.grammar = grammar;
    request.stop_ids = {kEndOfText};
    return request;
  }

  static std::vector<TokenId> Alone(const Request& request) {
    EngineRig rig(Options(1));
    const EngineRig::Result& result = rig.Run(request);
    EXPECT_OK(result.ending->status);
    return result.reply;
  }

  // So large that it is compiled on another thread.
  static std::string Padded(const std::string& grammar) {
    return grammar + "\n#" + std::string(20000, ' ');
  }

  static inline const std::string kWords = R"(root ::= ([a-f]{2,5} "z"){6,9})";
};

INSTANTIATE_TEST_SUITE_P(Depths, ConstraintsTest, testing::Values(1, 2));

TEST_P(ConstraintsTest, ACheckPicksUnderTheMasksOfTheReplyAndRunsNoRowTwice) {
  EngineRig rig(Options());
  Request request = Under(Padded(R"(root ::= ([a-f]{2,5} "z"){150})"));
  request.max_tokens = 300;
  request.bypass_cache = true;
  const EngineRig::Result& original = rig.Run(request);
  ASSERT_EQ(original.reply.size(), 300);

  const int64_t rows = rig.last.counters.prefill_rows;
  Request check = EngineRig::CheckOf(original);
  const EngineRig::Result& whole = rig.Submit(check);
  const EngineRig::Result& twin = rig.Submit(check);
  rig.RunToIdle();
  EXPECT_EQ(whole.reply, original.reply);
  EXPECT_EQ(twin.reply, original.reply);
  EXPECT_EQ(rig.last.counters.prefill_rows - rows, 2 * (20 + 299));

  check.check_from = 100;
  check.generated[200] = kOpenThought;  // Which the grammar forbids.
  const EngineRig::Result& forged = rig.Run(check);
  EXPECT_OK(forged.ending->status);
  EXPECT_EQ(forged.reply, std::vector(original.reply.begin() + 100, original.reply.begin() + 201));
  check.constraint.grammar = "root ::= (";
  EXPECT_TRUE(absl::IsInvalidArgument(rig.Run(check).ending->status));
}

TEST_P(ConstraintsTest, ACrowdThatIsDraftedAndPreemptedGetsTheAnswersOfEachAlone) {
  std::vector<Request> requests;
  std::vector<std::vector<TokenId>> replies;
  std::vector<std::vector<TokenId>> transcripts;
  for (int i = 0; i < 24; ++i) {
    Request& request = requests.emplace_back(Under(i % 4 == 0   ? ""
                                                   : i % 4 == 1 ? Padded(kWords)
                                                                : kWords,
                                                   i, 1 + 5 * i % 33));
    request.tenant = std::to_string(i % 3);
    const std::vector<TokenId>& reply = replies.emplace_back(Alone(request));
    std::ranges::copy(reply, std::back_inserter(transcripts.emplace_back(request.prompt)));
    if (i % 4 == 0) continue;
    EXPECT_TRUE(std::regex_match(SpellingOf(reply), std::regex("([a-f]{2,5}z){6,9}<end>")))
        << SpellingOf(reply);
  }
  EngineOptions options = Options();
  options.pages = 12;
  options.max_context = 128;
  options.draft_step_tokens = 32;
  options.make_drafter = ErringDrafters(transcripts, FakeRunner::kPoison);
  EngineRig rig(options);
  std::vector<const EngineRig::Result*> results(requests.size());
  std::ranges::transform(requests, results.begin(), [&](auto& each) { return &rig.Submit(each); });
  rig.RunToIdle();
  for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i]->reply, replies[i]) << i;
  const EngineCounters& counters = rig.last.counters;
  EXPECT_GT(counters.preemptions, 0);
  EXPECT_GT(counters.late_masks, 0);
  EXPECT_GT(counters.accepted_tokens, 0);
  EXPECT_GT(counters.drafted_tokens, counters.accepted_tokens);
}

TEST_P(ConstraintsTest, AReplyGoesOnFromAnyOfItsTokens) {
  Request request = Under("root ::= <[1]> [a-z]{1,99} \"q\"{30} <[2]> [x-z]{3,}");
  request.constraint.thinking = {"<think>", {"</think>"}, 3, {kCloseThought}};
  request.constraint.min_tokens = 50;
  const std::vector<TokenId> reply = Alone(request);
  EngineRig rig(Options());
  for (size_t known = 0; known < reply.size(); ++known) {
    request.generated.assign(reply.begin(), reply.begin() + known);
    EXPECT_EQ(rig.Run(request).reply, std::vector(reply.begin() + known, reply.end()));
  }
  request.generated = {kOpenThought, kOpenThought};
  EXPECT_THAT(rig.Run(request).ending->status.message(), testing::HasSubstr("generated[1]"));
}

TEST(ConstraintsPipelineTest, AStepIsLaunchedBeforeThePickThatItsMaskDependsOnIsSeen) {
  EngineOptions options = SmallEngine(2);
  EngineRig rig(options);
  Request request = Prompt(1, 20, 10);
  request.constraint.min_tokens = 5;
  request.stop_ids = {FakeRunner::kPoison};
  rig.Run(request);
  for (size_t i = 1; i < rig.runner.plans().size(); ++i) {
    EXPECT_EQ(rig.runner.plans()[i].tokens, std::vector{PreviousPick(0)});
    EXPECT_EQ(CountMasks(rig.runner.plans()[i]), i < 5 ? 1 : 0);
  }
}

TEST_P(ConstraintsTest, NoStopIdComesBeforeMinTokensUnlessNothingElseCan) {
  Request request = Under("");
  request.stop_ids.resize(990);
  std::iota(request.stop_ids.begin(), request.stop_ids.end(), 0);
  ASSERT_EQ(Alone(request).size(), 1);
  request.constraint.min_tokens = 7;
  EXPECT_EQ(Alone(request).size(), 8);
  request = Under(R"(root ::= "a"{0,3})");
  request.constraint.min_tokens = 7;
  EXPECT_EQ(SpellingOf(Alone(request)), "aaa<end>");
}

TEST_P(ConstraintsTest, ThinkingIsClosedWhenItsBudgetIsSpent) {
  const auto reply = [](const std::string& begin, const std::vector<TokenId>& start, int tokens) {
    Request request = Under("");
    request.generated = start;
    request.constraint.thinking = {begin, {"</think>"}, tokens, {3, kCloseThought, 4}};
    return Alone(request);
  };
  const auto closed_at = [](const std::vector<TokenId>& ids) {
    const auto found = std::ranges::search(ids, std::array{3, kCloseThought, 4});
    return found.empty() ? -1 : found.begin() - ids.begin();
  };
  EXPECT_EQ(closed_at(reply("", {}, 5)), 5);
  EXPECT_EQ(closed_at(reply("", {}, 0)), 0);
  EXPECT_EQ(closed_at(reply("<think>", {kOpenThought}, 5)), 5);
  EXPECT_EQ(closed_at(reply("ab", {3, 4, 9}, 5)), 4);
  EXPECT_EQ(closed_at(reply("<think>", {kOpenThought, 9, kCloseThought}, 5)), -1);
  EXPECT_EQ(closed_at(reply("<think>", {9, kOpenThought}, 5)), -1);
}

TEST_P(ConstraintsTest, ABadOrCostlyGrammarFailsAloneAndHoldsUpNoStep) {
  // Each letter may begin a new round of any of the repeats.
  std::string ambiguous = "root ::= " + std::string(60, '(') + "[a-y]";
  for (int i = 0; i < 60; ++i) ambiguous += "{1,900})";
  ambiguous += R"("!")";
  EngineRig rig(Options());
  const auto& costly = rig.Submit(Under(ambiguous));
  const auto& broken = rig.Submit(Under(Padded("root ::= other")));
  const auto& unspeakable = rig.Submit(Under(R"(root ::= "ab!")"));
  Request endless = Under(kWords);
  endless.stop_ids.clear();
  const auto& unstoppable = rig.Submit(endless);
  const auto& neighbour = rig.Submit(Prompt(9, 5, 30));
  rig.RunToIdle();
  using testing::HasSubstr;
  EXPECT_THAT(costly.ending->status.message(), HasSubstr("too ambiguous"));
  EXPECT_THAT(broken.ending->status.message(), HasSubstr("no rule 'other'"));
  EXPECT_THAT(unspeakable.ending->status.message(), HasSubstr("has no token"));
  EXPECT_THAT(unstoppable.ending->status.message(), HasSubstr("ignore_eos"));
  EXPECT_OK(neighbour.ending->status);
  EXPECT_LE(neighbour.ended_turn - neighbour.admitted_turn, 35);
}

TEST_P(ConstraintsTest, AGrammarIsKeptForItsTenantAloneUntilThatIsPurged) {
  EngineRig rig(Options());
  const auto compiles = [&](const std::string& tenant, const std::string& salt = "") {
    Request request = Under(Padded(kWords));
    request.tenant = tenant;
    request.cache_salt = salt;
    const int64_t before = rig.last.counters.late_masks;
    EXPECT_EQ(rig.Run(request).reply, Alone(Under(kWords)));
    return rig.last.counters.late_masks > before;
  };
  EXPECT_TRUE(compiles("a"));
  EXPECT_FALSE(compiles("a"));
  EXPECT_TRUE(compiles("a", "salt"));
  EXPECT_TRUE(compiles("b"));
  ASSERT_OK(rig.Purge("a").status());
  EXPECT_TRUE(compiles("a"));
  EXPECT_FALSE(compiles("b"));
}

TEST_P(ConstraintsTest, ARequestMayBeCancelledAtAnyTurn) {
  EngineRig rig(Options());
  for (int turns = 0; turns < 8; ++turns) {
    const auto& result = rig.Submit(Under(Padded(kWords) + std::string(turns, ' '), turns));
    for (int i = 0; i < turns; ++i) rig.Turn();
    rig.engine.Cancel(result.request.id, Cancelled("gone"));
    rig.RunToIdle();
    EXPECT_TRUE(absl::IsCancelled(result.ending->status));
  }
}

TEST(GrammarCacheTest, TheTenantWithTheMostGivesWay) {
  GrammarCache cache(4 * 1024);
  const auto is_new = [&](std::string_view tenant, const std::string& key) {
    const auto made = std::make_shared<Lazy<CompiledGrammar>>(nullptr);
    return std::exchange(cache.Use(TagOf(tenant), key), made) == nullptr;
  };
  EXPECT_TRUE(is_new("light", "x"));
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(is_new("heavy", std::to_string(i)));
  EXPECT_FALSE(is_new("light", "x"));
  EXPECT_FALSE(is_new("heavy", "7"));
  EXPECT_TRUE(is_new("heavy", "6"));
  EXPECT_FALSE(is_new("heavy", "7"));
}

}  // namespace
}  // namespace reprise
