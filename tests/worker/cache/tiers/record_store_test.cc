#include "worker/cache/tiers/record_store.h"

#include <fstream>
#include <future>
#include <map>
#include <random>

#include "common/base/file.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tests/worker/cache/tiers/lowered_limit.h"
#include "tests/worker/cache/tiers/write_protection.h"

namespace reprise {
namespace {

class RecordStoreTest : public testing::Test {
 protected:
  using Contents = std::map<std::string, int>;  // Tokens, by tenant and id.
  static constexpr size_t kCapacity = 20;
  static constexpr uint64_t kKind = 7;

  static TurnRecord Turn(std::string tenant, std::string id, int tokens = 1) {
    return {.tenant = std::move(tenant), .conversation_id = std::move(id), .tokens = tokens};
  }

  static Contents ContentsOf(const auto& table) {
    Contents contents;
    table.ForEach([&](const TurnRecord& record) {
      contents[record.tenant + "/" + record.conversation_id] = record.tokens;
    });
    return contents;
  }

  static Status Settle(RecordStore& store) {
    const auto result = std::make_shared<std::promise<Status>>();
    store.WhenSynced([result](const Status& status) { result->set_value(status); });
    return result->get_future().get();
  }

  static Status Purge(RecordStore& store, std::string_view tenant) {
    store.TakeIf([&](const TurnRecord& record) { return record.tenant == tenant; });
    return Settle(store);
  }

  // Once the file has been written.
  std::unique_ptr<RecordStore> Open() const {
    auto store = std::make_unique<RecordStore>(kCapacity);
    EXPECT_OK(store->Open(temp_.path(), kKind));
    Settle(*store).IgnoreError();
    return store;
  }

  // What a worker would find if the one that has the store were killed now.
  Contents Replayed(uint64_t kind = kKind) const {
    ConversationRecords records(kCapacity);
    RecordFile(temp_.path(), kind).Replay(records).IgnoreError();
    return ContentsOf(records);
  }

  TempDir temp_;
  const std::filesystem::path log_ = temp_.path() / "records";
};

TEST_F(RecordStoreTest, TheLogFollowsEveryChangeAndStaysSmall) {
  const auto store = Open();
  std::mt19937 random(1);
  for (int change = 1; change <= 5000; ++change) {
    const TurnRecord record =
        Turn(std::to_string(random() % 3), std::to_string(random() % 15), change);
    if (random() % 4 == 0) {
      store->Take(record.tenant, record.conversation_id);
    } else {
      store->Put(record);
    }
    if (change % 1000 != 0) continue;
    ASSERT_OK(Settle(*store));
    ASSERT_EQ(Replayed(), ContentsOf(*store));
    EXPECT_LT(std::filesystem::file_size(log_), 1100 * 35);
  }
  EXPECT_GT(Replayed().size(), 10);
  EXPECT_EQ(Replayed(kKind + 1), Replayed()) << "records are of no one kind of worker";
}

TEST_F(RecordStoreTest, DamageAtAnyByteLosesOnlyTheEntriesFromThereOn) {
  constexpr size_t kKindOffset = 16;
  constexpr size_t kHeadBytes = 24;
  constexpr size_t kEntryBytes = 34;
  const Contents all = {{"a/1", 1}, {"a/2", 1}, {"a/3", 1}};
  for (const char* id : {"1", "2", "3"}) Open()->Put(Turn("a", id));
  const std::string whole = ReadFile(log_).value();
  ASSERT_EQ(whole.size(), kHeadBytes + 3 * kEntryBytes);
  for (size_t byte = 0; byte < whole.size(); ++byte) {
    std::string flipped = whole;
    flipped[byte] ^= 0x40;
    for (const std::string& damaged : {flipped, whole.substr(0, byte)}) {
      const bool only_the_kind = damaged == flipped && byte >= kKindOffset && byte < kHeadBytes;
      const size_t intact =
          only_the_kind ? all.size() : (std::max(byte, kHeadBytes) - kHeadBytes) / kEntryBytes;
      std::filesystem::remove(log_);
      std::ofstream(log_) << damaged;
      ASSERT_EQ(Replayed(), Contents(all.begin(), std::next(all.begin(), intact))) << byte;
    }
  }
  Open()->Put(Turn("a", "4"));
  EXPECT_EQ(Replayed(), (Contents{{"a/1", 1}, {"a/2", 1}, {"a/4", 1}}));
}

TEST_F(RecordStoreTest, APurgeLeavesNoTraceEvenOfRecordsThatHadGone) {
  const auto store = Open();
  store->Put(Turn("purged", "deleted"));
  store->Put(Turn("kept", "c"));
  store->Take("purged", "deleted");
  ASSERT_OK(Purge(*store, "purged"));
  EXPECT_THAT(ReadFile(log_).value(), testing::Not(testing::HasSubstr("purged")));
  EXPECT_EQ(Replayed(), (Contents{{"kept/c", 1}}));
}

TEST_F(RecordStoreTest, AReadOnlyLogIsUsedAndFailsAPurgeUntilItIsWritable) {
  Open()->Put(Turn("a", "c"));
  const BoundByPermissions bound;
  SetWritable(temp_.path(), false);
  auto store = Open();
  EXPECT_EQ(ContentsOf(*store), (Contents{{"a/c", 1}}));
  store->Put(Turn("b", "c"));
  EXPECT_THAT(Purge(*store, "a"),
              FailsWith(absl::StatusCode::kFailedPrecondition, "cannot create"));

  SetWritable(temp_.path(), true);
  EXPECT_OK(Purge(*store, "a"));
  EXPECT_FALSE(Replayed().contains("a/c"));
  store.reset();
  EXPECT_EQ(Replayed(), (Contents{{"b/c", 1}}));
}

TEST_F(RecordStoreTest, ADeletionThatCannotBeLoggedSaysSoAndCostsNoOtherRecord) {
  const auto store = Open();
  store->Put(Turn("a", "c"));
  store->Put(Turn("b", "c"));
  ASSERT_OK(Settle(*store));
  {
    const LoweredLimit no_room(RLIMIT_FSIZE, 0);
    store->Take("a", "c");
    EXPECT_THAT(Settle(*store), FailsWith(absl::StatusCode::kFailedPrecondition, "cannot write"));
    EXPECT_EQ(Replayed(), (Contents{{"a/c", 1}, {"b/c", 1}}));
  }
  EXPECT_OK(Settle(*store));
  EXPECT_EQ(Replayed(), (Contents{{"b/c", 1}}));
}

TEST_F(RecordStoreTest, ALogThatCannotBeOpenedIsNotReplaced) {
  Open()->Put(Turn("a", "c"));
  {
    const LoweredLimit no_descriptors(RLIMIT_NOFILE, 0);
    EXPECT_THAT(RecordStore(kCapacity).Open(temp_.path(), kKind),
                FailsWith(absl::StatusCode::kFailedPrecondition, "Too many open files"));
  }
  EXPECT_EQ(Replayed(), (Contents{{"a/c", 1}}));
}

TEST_F(RecordStoreTest, ARecordThatStaysInMemoryIsInNoWriteOfTheLog) {
  const auto store = Open();
  store->Put(Turn("a", "stored before"));
  for (const char* id : {"stored before", "secret"}) {
    TurnRecord record = Turn("a", id, 2);
    record.memory_only = true;
    store->Put(record);
  }
  for (const char* purged : {"nobody", "nobody else"}) {
    ASSERT_OK(Settle(*store));
    EXPECT_THAT(ReadFile(log_).value(), testing::Not(testing::HasSubstr("secret")));
    EXPECT_EQ(Replayed(), Contents());
    ASSERT_OK(Purge(*store, purged));
  }
  EXPECT_EQ(ContentsOf(*store), (Contents{{"a/secret", 2}, {"a/stored before", 2}}));
}

}  // namespace
}  // namespace reprise
