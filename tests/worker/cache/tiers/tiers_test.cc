#include <numeric>

#include "absl/time/clock.h"
#include "tests/worker/engine/tiers_fixture.h"

namespace reprise {
namespace {

using testing::ElementsAre;

TEST_F(TiersTest, TheCapacitiesOfTheDeviceAndTheHostAddUp) {
  EngineRig rig(options_, {.host_chunks = 24});
  for (int seed = 0; seed < 4; ++seed) EXPECT_EQ(rig.Run(History(seed)).cached_tokens, 0);
  EXPECT_EQ(rig.chunks.size() + rig.host_chunks.size(), 32);
  EXPECT_EQ(rig.Run(History(0)).cached_tokens, 128);
  EXPECT_THAT(rig.last.counters.cached_tokens, ElementsAre(0, 128, 0, 0));
  EXPECT_EQ(rig.last.counters.prefill_rows, 4 * 129 + 1);
}

TEST_F(TiersTest, AFullHostDropsTheEndOfTheOldestHistory) {
  EngineRig rig(options_, {.host_chunks = 13});
  for (int seed = 0; seed < 3; ++seed) rig.Run(History(seed));
  EXPECT_EQ(rig.Run(History(0)).cached_tokens, 5 * kTestChunk);
}

TEST_F(TiersTest, ATraceSaysWhichRowsWereRestored) {
  EngineRig rig(options_, {.host_chunks = 24});
  KvTrace trace;
  rig.engine.TraceKv([&](KvTrace latest) { trace = std::move(latest); });
  for (const int seed : {0, 1, 0}) rig.Run(History(seed));
  EXPECT_STREQ(trace.origins[127].phase(), "restore");
  EXPECT_STREQ(trace.origins[128].phase(), "prefill");
}

TEST_F(TiersTest, OthersDecodeWhileCopiesAreHeldUp) {
  options_.pages = 20;
  EngineRig rig(options_, {.host_chunks = 100});
  for (int seed = 0; seed < 4; ++seed) rig.Run(History(seed));
  const auto& neighbour = rig.Submit(Prompt(9, 100, 5));
  while (neighbour.reply.empty()) rig.Turn();
  rig.runner.HoldCopies(true);
  const auto& returning = rig.Submit(History(0));
  while (!neighbour.ending) rig.Turn();
  EXPECT_FALSE(returning.cached_tokens);
  rig.runner.HoldCopies(false);
  rig.RunToIdle();
  EXPECT_EQ(returning.cached_tokens, 128);
}

TEST_F(TiersTest, ARestoreThatIsCancelledCannotSpoilThePagesNextOwner) {
  EngineRig rig(options_, {.host_chunks = 100});
  rig.Run(History(0));
  rig.Run(History(1));
  for (int turns = 1; turns < 12; ++turns) {
    const auto& returning = rig.Submit(History(0));
    for (int i = 0; i < turns; ++i) rig.Turn();
    rig.engine.Cancel(returning.request.id, Cancelled("gone"));
    EXPECT_EQ(rig.Run(History(100 + turns)).reply.size(), 1);
  }
}

TEST_F(TiersTest, PurgeReachesEveryTierAndEveryFingerprint) {
  EngineRig(options_, {.folder = disk_.folder, .fingerprint = "old"}).Run(History(0, "a"));
  disk_.host_chunks = 100;
  EngineRig rig(options_, disk_);
  rig.Run(History(0, "b"));
  rig.Run(History(1, "a"));
  EXPECT_EQ(rig.Purge("a").value(), 4 * 8);
  EXPECT_EQ(Files().size(), 8);
  EXPECT_EQ(rig.Run(History(1, "a")).cached_tokens, 0);
  EXPECT_EQ(rig.Run(History(0, "b")).cached_tokens, 128);
}

TEST_F(TiersTest, ExpiryDropsWhatWasNotUsedSince) {
  disk_.host_chunks = 100;
  EngineRig rig(options_, disk_);
  rig.Run(History(0));
  rig.Run(History(1));
  const absl::Time cutoff = absl::Now();
  absl::SleepFor(absl::Milliseconds(1));  // A chunk's label is a little before its use.
  rig.Run(Prompt(0, 50, 1));
  rig.engine.Expire(cutoff);
  EXPECT_EQ(rig.Run(History(1)).cached_tokens, 0);
  EXPECT_EQ(rig.Run(History(0)).cached_tokens, 3 * kTestChunk);
}

TEST_F(TiersTest, APeerGivesChunksFromEachOfItsTiersAndOnlyToTheirTenant) {
  disk_.host_chunks = 8;
  EngineRig source(options_, disk_);
  for (int seed = 0; seed < 3; ++seed) source.Run(History(seed, "a"));
  EngineRig target(options_, {.host_chunks = 1});
  const auto move = [&](int seed, const char* asking_for, int most_chunks) {
    Request request = History(seed, "a");
    request.peer.tokens = 1000;
    request.peer.fetch = [&](const ChunkKey& key, std::span<std::byte> image, const auto& done) {
      if (most_chunks-- <= 0) return done(Unavailable("the peer has died"));
      source.engine.Export(key, asking_for, [=](const StatusOr<LentImage>& found) {
        if (found.ok()) std::ranges::copy(**found, image.begin());
        done(found.status());
      });
      source.RunToIdle();
    };
    target.Purge("a").value();
    return target.Run(request).cached_tokens;
  };
  for (const int seed : {2, 1, 0}) EXPECT_EQ(move(seed, "a", 8), 128);
  EXPECT_THAT(target.last.counters.cached_tokens, ElementsAre(0, 0, 0, 3 * 128));
  EXPECT_EQ(move(0, "a", 3), 3 * kTestChunk);
  EXPECT_EQ(move(0, "b", 8), 0);
  EXPECT_EQ(move(7, "a", 8), 0);
  EXPECT_GE(target.last.counters.tiers.fetch_errors, 3);
}

TEST_F(TiersTest, ADraftersStateComesBackFromTheHost) {
  EngineRig rig(options_, {.host_chunks = 24, .drafter_state = true});
  for (const int seed : {0, 1}) rig.Run(History(seed));
  const auto& returning = rig.Run(History(0));
  EXPECT_EQ(returning.cached_tokens, 128);
  EXPECT_OK(returning.ending->status);
}

TEST(SlowSourceTest, IsGivenUpOnceItIsMeasuredAndTriedAgainLater) {
  constexpr int kChunks = 200;
  FakeRunner runner({.page_tokens = kTestChunk, .pages = kChunks});
  ASSERT_OK_AND_ASSIGN(const auto tiers,
                       LowerTiers::Make(PageMover::Make(runner.PageRegions().value()).value(),
                                        {.staging_bytes = 0}));
  PagePool pool(kChunks, kTestChunk, "test");
  tiers->Attach(pool);
  tiers->NotePrefill(kTestChunk, absl::Microseconds(1));
  const auto keys = ChunkKeys({}, Prompt(0, kChunks * kTestChunk).prompt, kTestChunk);
  std::vector<int32_t> pages(kChunks);
  std::iota(pages.begin(), pages.end(), 0);

  const auto restore = tiers->BeginRestore(keys, tiers->FindSources(keys, kChunks), {},
                                           [](const auto&, auto, const auto& done) {
                                             absl::SleepFor(absl::Milliseconds(1));
                                             done(OkStatus());
                                           });
  restore->SetPages(pages);
  const absl::Time now = absl::Now();
  while (!restore->done()) ASSERT_OK(tiers->Pump(now));
  EXPECT_EQ(restore->restored(), TimePerChunk::kLeastChunks);

  const auto unseen = std::span(keys).last(150);
  EXPECT_EQ(tiers->FindSources(unseen, kChunks).size(), 0);
  ASSERT_OK(tiers->Pump(now + absl::Minutes(1)));
  EXPECT_EQ(tiers->FindSources(unseen, kChunks).size(), 150);
}

TEST(TimePerChunkTest, ALongLoadMustBeatComputingAndAShortOneGoesAnyway) {
  TimePerChunk loading;
  TimePerChunk computing;
  computing.Note(absl::Milliseconds(2));
  loading.Note(absl::Milliseconds(80), 10);
  EXPECT_TRUE(loading.Beats(computing, 500, 500));
  loading.Note(absl::Milliseconds(800), 100);
  EXPECT_FALSE(loading.Beats(computing, 500, 500));
  EXPECT_TRUE(loading.Beats(computing, 100, 500));
  EXPECT_TRUE(loading.Beats(computing, 10, 10));
  for (int i = 0; i < 2000; ++i) loading.Note(absl::Milliseconds(1));
  EXPECT_TRUE(loading.Beats(computing, 500, 500));
}

}  // namespace
}  // namespace reprise
