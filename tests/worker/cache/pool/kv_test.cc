#include <list>
#include <map>
#include <random>
#include <set>

#include "tests/support/status_matchers.h"
#include "worker/cache/pool/conversation_records.h"
#include "worker/cache/pool/page_table.h"

namespace reprise {
namespace {

constexpr int kChunk = 16;
constexpr int kPages = 24;

// Runs random operations on a pool and on a plain model of it: what each page was last filled with,
// and the set of chunks that the pool has announced.
class PoolModel {
 public:
  explicit PoolModel(int seed) : random_(seed) {}

  void Step() {
    const int choice = random_() % 100;
    if (choice < 40 || users_.empty()) {
      Open();
    } else if (choice < 70) {
      Grow(*Someone());
    } else if (choice < 99) {
      users_.erase(Someone());
    } else {
      for (User& user : users_) user.table.StopCaching();
      pool_.Purge({TagOf("")});
    }
    Check();
  }

  int hits = 0;
  int refusals = 0;
  int drops = 0;

 private:
  using Tokens = std::vector<TokenId>;
  struct User {
    User(PagePool& pool, int earlier_turns)
        : table(pool, {.owner = {TagOf("")}, .use = {earlier_turns}}) {}
    PageTable table;
    Tokens tokens;
  };

  std::list<User>::iterator Someone() {
    return std::next(users_.begin(), random_() % users_.size());
  }
  static Tokens Prefix(const User& user, int pages) {
    return {user.tokens.begin(), user.tokens.begin() + pages * kChunk};
  }
  // Two kinds of chunk make a small tree with much sharing.
  void AddChunk(Tokens& tokens) { tokens.resize(tokens.size() + kChunk, random_() % 2); }

  void Open() {
    User& user = users_.emplace_back(pool_, random_() % 3);
    for (int chunks = 1 + random_() % 5; chunks > 0; --chunks) AddChunk(user.tokens);
    user.table.StartCaching("", "");
    const std::vector<ChunkKey> keys = ChunkKeys(RootKey("f", kChunk, "", ""), user.tokens, kChunk);
    const int known = std::ranges::count_if(keys, [&](auto& key) { return chunks_.contains(key); });
    // Equality also shows that no chunk has outlived one before it.
    ASSERT_EQ(user.table.CachedPrefix(user.tokens), known * kChunk);

    const int resumed = random_() % (known + 1);
    const int available = pool_.available_pages();
    const int needed = user.table.PagesToOpen(resumed * kChunk, user.tokens.size());
    if (needed > available) {
      EXPECT_LT(available, std::ssize(keys));
      ++refusals;
      users_.pop_back();
      return;
    }
    user.table.Open(resumed * kChunk, user.tokens.size());
    EXPECT_EQ(pool_.available_pages(), available - needed);
    hits += resumed;
    Write(user, resumed);
  }

  void Grow(User& user) {
    if (!user.table.Cover(user.tokens.size() + kChunk)) {
      EXPECT_EQ(pool_.available_pages(), 0);
      return;
    }
    AddChunk(user.tokens);
    Write(user, user.table.pages().size() - 1);
  }

  void Write(User& user, int first_page) {
    const std::span<const int32_t> pages = user.table.pages();
    for (int i = first_page; i < std::ssize(pages); ++i) contents_[pages[i]] = Prefix(user, i + 1);
    user.table.Publish(user.tokens);
  }

  void Check() {
    for (const CacheChange& change : pool_.TakeChanges()) {
      ASSERT_TRUE(change.stored ? chunks_.insert(change.key).second : chunks_.erase(change.key));
      drops += !change.stored;
    }
    std::vector<int32_t> references;
    for (const User& user : users_) {
      int index = 0;
      for (const int32_t page : user.table.pages()) {
        ASSERT_EQ(contents_[page], Prefix(user, ++index));
        references.push_back(page);
      }
    }
    ASSERT_OK(pool_.Audit(references));
    ASSERT_EQ(pool_.pinned_pages(), std::set(references.begin(), references.end()).size());
  }

  std::mt19937 random_;
  PagePool pool_{kPages, kChunk, "f"};
  std::list<User> users_;
  std::map<int32_t, Tokens> contents_;
  std::set<ChunkKey> chunks_;
};

TEST(PagePoolTest, AgreesWithAPlainModelUnderRandomOperations) {
  for (int seed = 0; seed < 5; ++seed) {
    PoolModel model(seed);
    for (int step = 0; step < 2000; ++step) {
      model.Step();
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", step " << step;
    }
    EXPECT_GT(std::min({model.hits, model.refusals, model.drops}), 50);
  }
}

TEST(PagePoolTest, KeysWhoseHashesCollideAreToldApart) {
  PagePool pool(kPages, kChunk, "f");
  const auto key = [](int last_byte) {
    ChunkKey colliding{};
    colliding.back() = last_byte;
    return colliding;
  };
  ASSERT_EQ(ChunkKeyPrefixHash()(key(1)), ChunkKeyPrefixHash()(key(2)));
  for (int i = 0; i < kPages; ++i) {
    EXPECT_EQ(pool.Find(key(i)), std::nullopt);
    EXPECT_EQ(pool.Publish(pool.Allocate({}), key(i), {}), i);
  }
  for (int i = 0; i < kPages; ++i) EXPECT_EQ(pool.Find(key(i)), i);
}

TEST(PagePoolTest, TheAuditNoticesALeakedPage) {
  PagePool pool(kPages, kChunk, "f");
  const int32_t page = pool.Allocate({});
  EXPECT_OK(pool.Audit({&page, 1}));
  EXPECT_THAT(pool.Audit({}), FailsWith(absl::StatusCode::kInternal, "counts 1 references, has 0"));
}

TEST(ConversationRecordsTest, KeepsTheLatestOfEachTenantWithinItsBound) {
  ConversationRecords records(3);
  EXPECT_FALSE(records.Put({"a", "x", 1}));
  EXPECT_FALSE(records.Put({"b", "x", 2}));
  EXPECT_FALSE(records.Put({"a", "y", 3}));
  EXPECT_FALSE(records.Put({"a", "x", 4}));
  EXPECT_EQ(records.Put({"c", "x", 5})->tokens, 3) << "b's is older, but a has more";
  EXPECT_FALSE(records.Take("a", "y"));
  EXPECT_EQ(records.TakeIf([](const TurnRecord& record) { return record.tenant != "c"; }).size(),
            2);
  EXPECT_EQ(records.Take("c", "x")->tokens, 5);
  EXPECT_EQ(records.size(), 0);
}

TEST(ConversationRecordsTest, AFloodLeavesAnotherTenantAnEqualShare) {
  ConversationRecords records(10);
  for (int i = 0; i < 8; ++i) records.Put({"quiet", std::to_string(i)});
  for (int i = 0; i < 100; ++i) records.Put({"flood", std::to_string(i)});
  for (int i = 0; i < 8; ++i)
    EXPECT_EQ(records.Find("quiet", std::to_string(i)) != nullptr, i >= 3);
  EXPECT_NE(records.Find("flood", "99"), nullptr);
  EXPECT_EQ(records.size(), 10);
}

}  // namespace
}  // namespace reprise
