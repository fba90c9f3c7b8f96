// What the engine reuses, and what it must not.
#include "tests/worker/engine/engine_rig.h"

namespace reprise {
namespace {

// The parameter is the pipeline's depth.
class CacheTest : public testing::TestWithParam<int> {
 protected:
  EngineOptions options_ = SmallEngine(GetParam());
};
INSTANTIATE_TEST_SUITE_P(Depths, CacheTest, testing::Values(1, 2));

Request NextTurn(const EngineRig::Result& turn) {
  Request next = turn.request;
  next.prompt.insert(next.prompt.end(), turn.reply.begin(), turn.reply.end());
  next.prompt.insert(next.prompt.end(), {1, 2, 3});
  return next;
}

TEST_P(CacheTest, ResumesAtTheGridAndAlwaysRunsTheLastToken) {
  for (const auto& [length, cached] :
       {std::pair{1, 0}, {15, 0}, {16, 0}, {17, 16}, {64, 48}, {65, 64}}) {
    EngineRig rig(options_);
    EXPECT_EQ(rig.Run(Prompt(1, length, 1)).cached_tokens, 0);
    EXPECT_EQ(rig.Run(Prompt(1, length, 1)).cached_tokens, cached) << length;
    EXPECT_EQ(rig.last.counters.prefill_rows, 2 * length - cached);
    EXPECT_EQ(rig.chunks.size(), length / kTestChunk);
  }
}

TEST_P(CacheTest, AMatchUnderKeepMinCountsAsNone) {
  options_.grid.keep_min = 48;
  EngineRig rig(options_);
  rig.Run(Prompt(1, 40, 1));
  EXPECT_EQ(rig.Run(Prompt(1, 50, 1)).cached_tokens, 0);
  EXPECT_EQ(rig.Run(Prompt(1, 60, 1)).cached_tokens, 48);
}

TEST_P(CacheTest, ASecondTurnReusesTheReplyLessItsLastToken) {
  EngineRig rig(options_);
  const auto& first = rig.Run(Prompt(1, 40, 40));
  EXPECT_EQ(first.ending->rows, 79);
  EXPECT_EQ(first.ending->canonical_end, 79);
  EXPECT_EQ(rig.Run(NextTurn(first)).cached_tokens, 64);
}

TEST_P(CacheTest, WithoutReplyReuseASecondTurnStopsAtThePromptsLastFullChunk) {
  options_.reuse_replies = false;
  EngineRig rig(options_);
  const auto& first = rig.Run(Prompt(1, 40, 40));
  EXPECT_EQ(first.ending->canonical_end, 40);
  EXPECT_EQ(rig.Run(NextTurn(first)).cached_tokens, 32);
}

TEST_P(CacheTest, TheRowOfAStopTokenIsNeverCached) {
  Request request = Prompt(1, 28, 20);
  request.stop_ids = {FakeRunner::Expected(request, 4).back().token};
  EngineRig rig(options_);
  const auto& result = rig.Run(request);
  EXPECT_TRUE(result.ending->stopped);
  EXPECT_EQ(result.ending->rows, 31);
  EXPECT_EQ(rig.chunks.size(), 1);
}

TEST_P(CacheTest, TenantsAndSaltsShareNothing) {
  EngineRig rig(options_);
  const auto cached_for = [&](const char* tenant, const char* salt) {
    Request request = Prompt(1, 40);
    request.tenant = tenant;
    request.cache_salt = salt;
    return rig.Run(request).cached_tokens;
  };
  EXPECT_EQ(cached_for("a", ""), 0);
  EXPECT_EQ(cached_for("a", ""), 32);
  EXPECT_EQ(cached_for("b", ""), 0);
  EXPECT_EQ(cached_for("a", "b"), 0);
  EXPECT_EQ(cached_for("ab", ""), 0);
}

TEST_P(CacheTest, OneChunkUnderTwoParentsIsTwoChunks) {
  EngineRig rig(options_);
  Request request = Prompt(1, 40);
  rig.Run(request);
  request.prompt[0] ^= 1;
  EXPECT_EQ(rig.Run(request).cached_tokens, 0);
  EXPECT_EQ(rig.chunks.size(), 4);
}

TEST_P(CacheTest, BypassNeitherReadsNorWrites) {
  EngineRig rig(options_);
  rig.Run(Prompt(1, 20));
  Request request = Prompt(1, 60);
  request.bypass_cache = true;
  EXPECT_EQ(rig.Run(request).cached_tokens, 0);
  EXPECT_EQ(rig.chunks.size(), 1);
}

TEST_P(CacheTest, WithThePrefixCacheOffNothingIsKept) {
  options_.prefix_cache = false;
  EngineRig rig(options_);
  rig.Run(Prompt(1, 60));
  EXPECT_EQ(rig.Run(Prompt(1, 60)).cached_tokens, 0);
  EXPECT_TRUE(rig.chunks.empty());
}

TEST_P(CacheTest, ABurstComputesItsSharedPrefixOnce) {
  EngineRig rig(options_);
  std::vector<const EngineRig::Result*> results;
  for (int i = 0; i < 6; ++i) {
    Request request = Prompt(1, 200);
    request.prompt.push_back(i);
    results.push_back(&rig.Submit(request));
  }
  const auto& stranger = rig.Submit(Prompt(2, 10));
  rig.RunToIdle();
  for (int i = 1; i < 6; ++i) EXPECT_EQ(results[i]->cached_tokens, 192);
  EXPECT_EQ(rig.last.counters.prefill_rows, 192 + 6 * 9 + 10);
  EXPECT_EQ(stranger.admitted_turn, 1);
}

TEST_P(CacheTest, FollowersGoOnWhenTheirLeaderIsCancelled) {
  EngineRig rig(options_);
  rig.Submit(Prompt(1, 300));
  const auto& follower = rig.Submit(Prompt(1, 301));
  while (rig.chunks.empty()) rig.Turn();
  rig.engine.Cancel(0, Cancelled("gone"));
  rig.RunToIdle();
  EXPECT_OK(follower.ending->status);
  EXPECT_GE(follower.cached_tokens, 64);
}

TEST_P(CacheTest, EvictionTakesTheEndOfTheOldestPrompt) {
  options_.pages = 10;
  options_.max_context = 160;
  EngineRig rig(options_);
  rig.Run(Prompt(1, 65, 1));
  rig.Run(Prompt(2, 65, 1));
  rig.Run(Prompt(3, 49, 1));
  EXPECT_EQ(rig.Run(Prompt(2, 65, 1)).cached_tokens, 64);
  EXPECT_EQ(rig.Run(Prompt(1, 65, 1)).cached_tokens, 32);
}

TEST_P(CacheTest, PurgeDropsOneTenantsChunksEvenThoseInUse) {
  EngineRig rig(options_);
  Request mine = Prompt(1, 40, 60);
  mine.tenant = "a";
  Request theirs = Prompt(1, 40);
  theirs.tenant = "b";
  rig.Run(theirs);
  const auto& running = rig.Submit(mine);
  while (running.reply.empty()) rig.Turn();
  EXPECT_EQ(rig.Purge("a").value(), 2);
  rig.RunToIdle();
  EXPECT_EQ(running.reply.size(), 60);
  EXPECT_EQ(rig.chunks.size(), 2);
  EXPECT_EQ(rig.Run(mine).cached_tokens, 0);
  EXPECT_EQ(rig.Run(theirs).cached_tokens, 32);
}

TEST_P(CacheTest, WarmingCachesFullChunksAndPicksNothing) {
  EngineRig rig(options_);
  Request warm = Prompt(1, 70);
  warm.warm_only = true;
  EXPECT_THAT(rig.Run(warm).reply, testing::IsEmpty());
  EXPECT_OK(rig.Run(warm).ending->status);
  EXPECT_EQ(rig.last.counters.prefill_rows, 64);
  EXPECT_EQ(rig.Run(Prompt(1, 70)).cached_tokens, 64);
}

TEST_P(CacheTest, TracesSayWhichPhaseWroteEachRow) {
  EngineRig rig(options_);
  std::vector<KvTrace> traces;
  rig.engine.TraceKv([&](KvTrace trace) { traces.push_back(std::move(trace)); });
  rig.Run(NextTurn(rig.Run(Prompt(1, 10, 10))));
  ASSERT_EQ(traces.size(), 2);
  std::string writers;
  for (const RowOrigin& origin : traces[1].origins) writers += origin.phase()[0];
  EXPECT_EQ(writers, "ppppppppppddddddpppppppddddddddd");
  for (int position = 0; position < 19; ++position) {
    EXPECT_EQ(traces[0].Hash(position, 0), traces[1].Hash(position, 0));
  }
  EXPECT_NE(traces[0].Hash(0, 0), traces[0].Hash(1, 0));
}

}  // namespace
}  // namespace reprise
