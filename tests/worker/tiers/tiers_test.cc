// The host and disk tiers under a whole engine, whose rig checks every pick.
#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "absl/time/clock.h"
#include "common/base/file.h"
#include "tests/support/temp_dir.h"
#include "tests/worker/engine/engine_rig.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class TiersTest : public testing::Test {
 protected:
  TiersTest() {
    options_.pages = 9;
    options_.max_context = 144;
  }

  // Eight chunks and a token, which fill the device.
  static Request History(uint64_t seed, const char* tenant = "") {
    Request request = Prompt(seed, 129, 1);
    request.tenant = tenant;
    return request;
  }

  std::vector<fs::path> Files() const { return {fs::directory_iterator(disk_.folder), {}}; }

  fs::path FileOfChunk(const Request& request, int chunk) const {
    const ChunkKey root = RootKey("test", kTestChunk, request.tenant, "");
    const std::string key = ToHex(ChunkKeys(root, request.prompt, kTestChunk)[chunk]);
    for (const fs::path& file : Files()) {
      if (file.string().ends_with(key + ".kv")) return file;
    }
    return "";
  }

  EngineOptions options_ = SmallEngine(2);
  TempDir temp_;
  TestTiers disk_{.folder = temp_.path() / "kv"};
};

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

TEST_F(TiersTest, ARestartIsAsWarmAsBefore) {
  {
    EngineRig before(options_, disk_);
    for (int seed = 0; seed < 3; ++seed) before.Run(History(seed));
    EXPECT_EQ(before.disk_chunks.size(), 24);
    EXPECT_EQ(before.Run(History(0)).cached_tokens, 128);
  }
  EngineRig after(options_, disk_);
  for (int seed = 0; seed < 3; ++seed) EXPECT_EQ(after.Run(History(seed)).cached_tokens, 128);
  EXPECT_THAT(after.last.counters.cached_tokens, ElementsAre(0, 0, 3 * 128, 0));
}

TEST_F(TiersTest, TheFolderIsPrivateAndLocked) {
  EngineRig rig(options_, disk_);
  rig.Run(History(0));
  EXPECT_EQ(fs::status(disk_.folder).permissions(), fs::perms::owner_all);
  for (const fs::path& file : Files()) {
    EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
  EXPECT_THAT(ChunkFolder::Open(disk_.folder, {}),
              FailsWith(absl::StatusCode::kFailedPrecondition, "in use by another worker"));
}

TEST_F(TiersTest, ASmallerDiskKeepsTheStartOfWhatWasUsedLast) {
  {
    EngineRig before(options_, disk_);
    for (const int seed : {0, 1, 2, 0}) before.Run(History(seed));
  }
  disk_.disk_chunks = 11;
  EngineRig after(options_, disk_);
  EXPECT_EQ(after.Run(History(0)).cached_tokens, 128);
  EXPECT_EQ(after.Run(History(2)).cached_tokens, 3 * kTestChunk);
  EXPECT_EQ(Files().size(), 11);
}

TEST_F(TiersTest, ChunksOfAnotherFingerprintAreNeverUsedAndGoFirst) {
  EngineRig(options_, disk_).Run(History(0));
  const fs::path stranger = disk_.folder / "notes.txt";
  ASSERT_OK(WriteFileAtomically(stranger, "not a chunk"));
  disk_.fingerprint = "other";
  disk_.disk_chunks = 10;
  EngineRig rig(options_, disk_);
  EXPECT_EQ(rig.Run(History(0)).cached_tokens, 0);
  EXPECT_EQ(rig.disk_chunks.size(), 8);
  EXPECT_EQ(Files().size(), 11);
  EXPECT_TRUE(fs::exists(stranger));
}

TEST_F(TiersTest, ADamagedChunkIsCountedComputedAgainAndReplaced) {
  const auto flip = [](int offset) {
    return [offset](const fs::path& file) {
      std::string bytes = ReadFile(file).value();
      bytes[offset] ^= 1;
      std::ofstream(file) << bytes;
    };
  };
  const std::function<void(const fs::path&)> harms[] = {
      flip(0),
      flip(140),
      flip(4095),
      flip(4096),
      flip(8191),
      [](const fs::path& file) { fs::resize_file(file, 5000); },
      [](const fs::path& file) { fs::resize_file(file, 0); },
      [](const fs::path& file) { fs::remove(file); },
      [&](const fs::path& file) { std::ofstream(file) << *ReadFile(FileOfChunk(History(0), 1)); }};
  EngineRig(options_, disk_).Run(History(0));
  for (const auto& harm : harms) {
    EngineRig rig(options_, disk_);
    harm(FileOfChunk(History(0), 5));
    EXPECT_EQ(rig.Run(History(0)).cached_tokens, 5 * kTestChunk);
    EXPECT_EQ(rig.last.counters.tiers.read_errors, 1);
  }
  fs::resize_file(FileOfChunk(History(0), 6), 100);  // This one is found at start-up.
  EngineRig rig(options_, disk_);
  EXPECT_EQ(rig.Run(History(0)).cached_tokens, 6 * kTestChunk);
  EXPECT_EQ(rig.last.counters.tiers.read_errors, 1);
}

TEST_F(TiersTest, ADiskThatTakesNoWritesFailsNoRequest) {
  EngineRig rig(options_, disk_);
  rig.Run(History(0));
  // Writes past this size fail, as they do on a full disk.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tight = {4096, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const Status status = rig.Run(History(1)).ending->status;
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);
  std::clearerr(stderr);

  EXPECT_OK(status);
  EXPECT_EQ(rig.last.counters.tiers.write_errors, 8);
  EXPECT_EQ(Files().size(), 8);
  EXPECT_EQ(rig.Run(History(0)).cached_tokens, 128);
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
      source.engine.Export(key, asking_for, [=](StatusOr<std::span<const std::byte>> found) {
        if (found.ok()) std::ranges::copy(*found, image.begin());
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

TEST(TimePerChunkTest, ALongLoadMustBeatComputingAndAShortOneGoesAnyway) {
  TimePerChunk loading;
  TimePerChunk computing;
  computing.Note(absl::Milliseconds(2));
  EXPECT_TRUE(loading.Beats(computing, 500, 500));
  loading.Note(absl::Milliseconds(32), /*concurrent=*/4);
  EXPECT_FALSE(loading.Beats(computing, 500, 500));
  EXPECT_TRUE(loading.Beats(computing, 100, 500));
  EXPECT_TRUE(loading.Beats(computing, 10, 10));
}

// This folder was written once and must stay readable. Its chunks are FakeRunner's.
TEST_F(TiersTest, ReadsAStoreOfFormatOne) {
  fs::copy("tests/worker/tiers/format1", disk_.folder);
  EngineRig rig(options_, disk_);
  EXPECT_EQ(rig.Run(Prompt(0, 40)).cached_tokens, 32);
  const std::vector<TurnRecord> records = rig.folder->TakeRecords();
  ASSERT_EQ(records.size(), 1);
  EXPECT_EQ(std::tie(records[0].tenant, records[0].conversation_id, records[0].tokens,
                     records[0].canonical_end, records[0].updated),
            std::tuple("a", "c", 43, 40, absl::FromUnixMillis(1234)));
  EXPECT_TRUE(rig.folder->TakeRecords().empty());
}

}  // namespace
}  // namespace reprise
