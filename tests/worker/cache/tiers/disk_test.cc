#include <unistd.h>

#include <fstream>

#include "common/base/file.h"
#include "tests/worker/cache/tiers/lowered_limit.h"
#include "tests/worker/cache/tiers/write_protection.h"
#include "tests/worker/engine/tiers_fixture.h"
#include "worker/cache/tiers/record_store.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using DiskTest = TiersTest;

std::function<void(const fs::path&)> Flip(int offset) {
  return [offset](const fs::path& file) {
    std::string bytes = ReadFile(file).value();
    bytes.at(offset) ^= 1;
    std::ofstream(file) << bytes;
  };
}

TEST_F(DiskTest, ARestartIsAsWarmAsBefore) {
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

TEST_F(DiskTest, TheFolderIsPrivateAndLocked) {
  EngineRig rig(options_, disk_);
  rig.Run(History(0));
  EXPECT_EQ(fs::status(disk_.folder).permissions(), fs::perms::owner_all);
  for (const fs::path& file : Files()) {
    EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
  EXPECT_THAT(ChunkFolder::Open(disk_.folder, {}),
              FailsWith(absl::StatusCode::kFailedPrecondition, "in use by another worker"));
}

TEST_F(DiskTest, ASmallerDiskKeepsTheStartOfWhatWasUsedLast) {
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

TEST_F(DiskTest, ChunksOfAnotherFingerprintAreNeverUsedAndGoFirst) {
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

TEST_F(DiskTest, ADamagedChunkIsCountedComputedAgainAndReplaced) {
  const std::function<void(const fs::path&)> harms[] = {
      Flip(0),
      Flip(128),
      Flip(150),
      Flip(170),
      Flip(4095),
      Flip(4096),
      Flip(8191),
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

TEST_F(DiskTest, ALimitOnTheSizeOfFilesFailsNoRequest) {
  EngineRig rig(options_, disk_);
  rig.Run(History(0));
  {
    const LoweredLimit one_block(RLIMIT_FSIZE, 4096);
    EXPECT_OK(rig.Run(History(1)).ending->status);
  }
  EXPECT_EQ(rig.last.counters.tiers.write_errors, 8);
  EXPECT_EQ(Files().size(), 8);
  EXPECT_EQ(rig.Run(History(0)).cached_tokens, 128);
}

TEST_F(DiskTest, AChunkThatCannotBeOpenedIsKeptAndReadNextTime) {
  EngineRig(options_, disk_).Run(History(0));
  EngineRig rig(options_, disk_);
  {
    const LoweredLimit no_descriptors(RLIMIT_NOFILE, 0);
    EXPECT_EQ(rig.Run(History(0)).cached_tokens, 0);
    rig.Run(History(1));
  }
  EXPECT_GT(rig.last.counters.tiers.read_errors, 0);
  EXPECT_EQ(Files().size(), 8);
  for (const int seed : {2, 3}) rig.Run(History(seed));
  EXPECT_EQ(rig.Run(History(0)).cached_tokens, 128);
}

TEST_F(DiskTest, ARequestThatMustStayInMemoryLeavesNoFile) {
  disk_.host_chunks = 16;
  EngineRig rig(options_, disk_);
  for (const int seed : {0, 1, 0}) {
    Request request = History(seed);
    request.memory_only = true;
    rig.Run(request);
  }
  EXPECT_EQ(rig.last.counters.cached_tokens[static_cast<int>(Tier::kHost)], 128);
  EXPECT_EQ(Files().size(), 0);
  rig.Run(History(2));
  EXPECT_EQ(Files().size(), 8);
}

TEST_F(DiskTest, InAFolderThatAnyoneMayWriteToOnlyOurOwnFilesAreBelieved) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file to another user";
  EngineRig(options_, disk_).Run(History(0));
  ASSERT_EQ(chown(FileOfChunk(History(0), 5).c_str(), 1, 1), 0);
  EXPECT_EQ(CachedAfterRestart(disk_, History(0)), 128);
  fs::permissions(disk_.folder, fs::perms::all);
  EXPECT_EQ(CachedAfterRestart(disk_, History(0)), 5 * kTestChunk);
}

TEST_F(DiskTest, AReadOnlyFolderIsStillReadAndFailsEveryPurgeUntilItIsWritable) {
  EngineRig(options_, disk_).Run(History(0, "a"));
  const BoundByPermissions bound;
  SetWritable(disk_.folder, false);
  EngineRig rig(options_, disk_);
  EXPECT_OK(rig.Run(History(1, "a")).ending->status);
  EXPECT_EQ(rig.last.counters.tiers.write_errors, 8);
  EXPECT_EQ(rig.Run(History(0, "a")).cached_tokens, 128);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(rig.Purge("a"), FailsWith(absl::StatusCode::kFailedPrecondition, "cannot remove"));
  }
  EXPECT_EQ(Files().size(), 8);

  SetWritable(disk_.folder, true);
  EXPECT_OK(rig.Purge("a"));
  EXPECT_EQ(Files().size(), 0);
  EXPECT_EQ(rig.Run(History(0, "a")).cached_tokens, 0);
  EXPECT_EQ(Files().size(), 8);
}

TEST_F(DiskTest, FinishingARemovalSparesTheChunksThatWereWrittenSince) {
  const auto folder = ChunkFolder::Open(disk_.folder, {"test", kTestChunk, {4096}}).value();
  const auto write = [&](uint8_t key) {
    alignas(4096) static const std::array<std::byte, 4096> image{};
    return folder->Write({.key = {key}, .tenant = TagOf("a")}, image);
  };
  const auto keys = [&] {
    std::vector<int> found;
    const std::vector<ChunkFile> files = folder->List().value();
    found.reserve(files.size());
    for (const ChunkFile& file : files) found.push_back(file.chunk.key[0]);
    return found;
  };
  for (const uint8_t key : {1, 2}) ASSERT_OK(write(key));
  const BoundByPermissions bound;
  SetWritable(disk_.folder, false);
  EXPECT_FALSE(folder->RemoveTenants({TagOf("a")}).ok());
  EXPECT_FALSE(write(1).ok());
  EXPECT_FALSE(folder->RemoveLeftovers({TagOf("a")}).ok());

  SetWritable(disk_.folder, true);
  for (const uint8_t key : {2, 3}) ASSERT_OK(write(key));
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_OK(folder->RemoveLeftovers({TagOf("a")}));
    EXPECT_THAT(keys(), testing::UnorderedElementsAre(2, 3));
  }
}

TEST_F(DiskTest, AChunkWithADraftersStateServesWorkersWithAndWithoutTheDrafter) {
  TestTiers drafting = disk_;
  drafting.drafter_state = true;
  EngineRig(options_, drafting).Run(History(0));
  EXPECT_EQ(CachedAfterRestart(disk_, History(0)), 128);
  EXPECT_EQ(CachedAfterRestart(drafting, History(0)), 128);
  EXPECT_EQ(Files().size(), 8);
}

TEST_F(DiskTest, ADrafterComputesAgainWhatLacksItsState) {
  TestTiers drafting = disk_;
  drafting.drafter_state = true;
  EXPECT_EQ(CachedAfterRestart(disk_, History(0)), 0);
  EXPECT_EQ(CachedAfterRestart(drafting, History(0)), 0);
  EXPECT_EQ(Files().size(), 16);
  EXPECT_EQ(CachedAfterRestart(disk_, History(0)), 128);
  EXPECT_EQ(Files().size(), 8);
  EXPECT_EQ(CachedAfterRestart(drafting, History(0)), 128);
}

TEST_F(DiskTest, DamageToADraftersStateMattersOnlyToTheDrafter) {
  TestTiers drafting = disk_;
  drafting.drafter_state = true;
  EngineRig(options_, drafting).Run(History(0));
  Flip(8192)(FileOfChunk(History(0), 5));
  EXPECT_EQ(CachedAfterRestart(disk_, History(0)), 128);
  EXPECT_EQ(CachedAfterRestart(drafting, History(0)), 5 * kTestChunk);
  Flip(4096)(FileOfChunk(History(0), 3));
  EXPECT_EQ(CachedAfterRestart(disk_, History(0)), 3 * kTestChunk);
}

// This folder was written once and must stay readable. Its chunks are FakeRunner's: those of the
// first prompt have a drafter's state. Its log has two records, and then forgets one.
TEST_F(DiskTest, ReadsAStoreOfFormatOne) {
  fs::copy("tests/worker/cache/tiers/format1", disk_.folder);
  EXPECT_EQ(CachedAfterRestart(disk_, Prompt(0, 20)), 16);
  EXPECT_EQ(CachedAfterRestart(disk_, Prompt(1, 20)), 16);
  disk_.drafter_state = true;
  EXPECT_EQ(CachedAfterRestart(disk_, Prompt(0, 20)), 16);

  RecordStore store(10);
  ASSERT_OK(store.Open(disk_.folder, {ChunkKind{"test", kTestChunk, {4096}}.Hash(), "test"}));
  std::vector<TurnRecord> records;
  store.ForEach([&](const TurnRecord& record) { records.push_back(record); });
  EXPECT_THAT(records, ElementsAre(testing::FieldsAre("a", "c", 43, 40, absl::FromUnixMillis(1234),
                                                      false, testing::FieldsAre("", ""),
                                                      testing::Eq(std::nullopt))));
}

}  // namespace
}  // namespace reprise
