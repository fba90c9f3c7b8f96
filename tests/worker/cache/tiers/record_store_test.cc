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
  static inline const RecordOrigin kOwn = {7, "own"};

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
  std::unique_ptr<RecordStore> Open(const RecordOrigin& own = kOwn) const {
    auto store = std::make_unique<RecordStore>(kCapacity);
    EXPECT_OK(store->Open(temp_.path(), own));
    Settle(*store).IgnoreError();
    return store;
  }

  // What a worker would find if the one that has the store were killed now.
  Contents Replayed() const {
    ConversationRecords records(kCapacity);
    RecordFile(temp_.path(), kOwn).Replay(records).IgnoreError();
    return ContentsOf(records);
  }

  void Overwrite(std::string_view bytes) const {
    std::filesystem::remove(log_);
    std::ofstream(log_) << bytes;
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
}

TEST_F(RecordStoreTest, ARecordKeepsTheFingerprintThatMadeIt) {
  using Origins = std::map<std::string, std::string>;
  const auto foreign_to = [&](const RecordOrigin& reader) {
    Origins origins;
    Open(reader)->ForEach([&](const TurnRecord& record) {
      if (record.foreign) origins[record.conversation_id] = record.foreign->fingerprint;
    });
    return origins;
  };
  Open()->Put(Turn("a", "1", 5));
  Open({8, "other"})->Put(Turn("a", "2", 6));
  EXPECT_EQ(foreign_to({9, "third"}), (Origins{{"1", "own"}, {"2", "other"}}));
  EXPECT_EQ(foreign_to({10, "other"}), (Origins{{"1", "own"}}));
  EXPECT_EQ(foreign_to(kOwn), (Origins{{"2", "other"}}));
  EXPECT_EQ(Replayed(), (Contents{{"a/1", 5}, {"a/2", 6}}));
  Open()->Take("a", "2");
  EXPECT_EQ(Replayed(), (Contents{{"a/1", 5}}));
}

TEST_F(RecordStoreTest, DamageAtAnyByteLosesOnlyItsOwnEntry) {
  constexpr size_t kEntryBytes = 34;
  const Contents all = {{"a/0", 1}, {"a/1", 1}, {"a/2", 1}};
  for (const char* id : {"0", "1", "2"}) Open()->Put(Turn("a", id));
  const std::string whole = ReadFile(log_).value();
  const size_t first = whole.size() - all.size() * kEntryBytes;
  for (size_t byte = 0; byte < whole.size(); ++byte) {
    const size_t entry = (std::max(byte, first) - first) / kEntryBytes;
    Overwrite(whole.substr(0, byte));
    ASSERT_EQ(Replayed(), Contents(all.begin(), std::next(all.begin(), entry))) << byte;

    Contents others = all;
    if (byte >= first) others.erase("a/" + std::to_string(entry));
    for (const int bit : {0x01, 0x40}) {
      std::string flipped = whole;
      flipped[byte] ^= bit;
      Overwrite(flipped);
      ASSERT_EQ(Replayed(), others) << byte;
    }
  }
  Open()->Put(Turn("a", "3"));
  EXPECT_EQ(Replayed(), (Contents{{"a/0", 1}, {"a/1", 1}, {"a/3", 1}}));
}

TEST_F(RecordStoreTest, DamageAtAnyByteRevivesNoConversation) {
  for (const char* id : {"deleted", "kept"}) Open()->Put(Turn("a", id));
  Open()->Take("a", "deleted");
  const std::string whole = ReadFile(log_).value();
  for (size_t byte = 0; byte < whole.size(); ++byte) {
    std::string flipped = whole;
    flipped[byte] ^= 0x40;
    Overwrite(flipped);
    ASSERT_FALSE(Replayed().contains("a/deleted")) << byte;
  }
}

TEST_F(RecordStoreTest, AnIdThatLooksLikeAnEntryIsNotTakenForOneInATornLog) {
  std::string id;
  RecordFile::Encode(Turn("b", "forged"), id);
  Open()->Put(Turn("a", id + "end"));
  std::filesystem::resize_file(log_, std::filesystem::file_size(log_) - 1);
  EXPECT_EQ(Replayed(), Contents());
}

// Every fourth byte here begins what claims to be an entry of 2 MiB.
TEST_F(RecordStoreTest, AnEntryIsFoundAfterMegabytesOfDamage) {
  Open();
  std::string bytes = ReadFile(log_).value();
  for (int word = 0; word < 1 << 20; ++word) bytes.append("\0\0\x10\0", 4);
  RecordFile::Encode(Turn("a", "c"), bytes);
  Overwrite(bytes);
  EXPECT_EQ(Replayed(), (Contents{{"a/c", 1}}));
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
    EXPECT_THAT(RecordStore(kCapacity).Open(temp_.path(), kOwn),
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
