#include "common/net/connection_table.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <memory>
#include <random>
#include <string>

namespace reprise::net {
namespace {

constexpr int kCapacity = 16;
constexpr int kMostOwned = 14;

struct Client {
  std::unique_ptr<ConnectionTable::Seat> seat;
  std::string owner;  // Empty for a stranger.
  bool is_idle = false;
  bool is_evicted = false;
};

class ConnectionTableTest : public ::testing::Test {
 protected:
  // Only strangers may make way for it.
  Client& Connect() {
    std::unique_ptr<ConnectionTable::Seat> seat;
    while ((seat = table_->Admit()) == nullptr) {
      for (const Client& gone : CloseEvicted()) EXPECT_EQ(gone.owner, "");
    }
    Client& client = clients_.emplace_back(Client{.seat = std::move(seat)});
    client.seat->OnEviction([&client] { client.is_evicted = true; });
    return client;
  }

  bool Claim(Client& client, const std::string& owner) {
    if (!client.seat->Claim(owner).ok()) return false;
    client.owner = owner;
    client.is_idle = false;
    return true;
  }

  std::list<Client> CloseEvicted() {
    std::list<Client> gone;
    for (auto next = clients_.begin(); next != clients_.end();) {
      const auto client = next++;
      if (!client->is_evicted) continue;
      client->seat.reset();
      gone.splice(gone.end(), clients_, client);
    }
    return gone;
  }

  int Held(const std::string& owner) const {
    return std::ranges::count(clients_, owner, &Client::owner);
  }
  int Owned() const { return std::ssize(clients_) - Held(""); }

  const std::shared_ptr<ConnectionTable> table_ = std::make_shared<ConnectionTable>(kCapacity);
  std::list<Client> clients_;  // Oldest first.
};

TEST_F(ConnectionTableTest, TheOldestStrangerMakesWay) {
  const Client& owned = Connect();
  ASSERT_TRUE(Claim(clients_.front(), "a"));
  Connect();
  const Client& second_stranger = Connect();
  while (clients_.size() < kCapacity) Connect();
  Connect();
  EXPECT_EQ(clients_.size(), kCapacity);
  EXPECT_EQ(&clients_.front(), &owned);
  EXPECT_EQ(&*std::next(clients_.begin()), &second_stranger);
}

TEST_F(ConnectionTableTest, BusyOwnersEndWithEqualShares) {
  for (const char* owner : {"a", "b"}) {
    while (Claim(Connect(), owner)) CloseEvicted();
  }
  EXPECT_EQ(Held("a"), kMostOwned / 2);
  EXPECT_EQ(Held("b"), kMostOwned / 2);
}

TEST_F(ConnectionTableTest, KeepsItsRulesUnderRandomUse) {
  std::minstd_rand random(1);
  int refusals = 0;
  int evictions = 0;
  for (int step = 0; step < 5000; ++step) {
    if (clients_.size() < kCapacity) Connect();
    const auto client = std::next(clients_.begin(), random() % clients_.size());
    const std::string owner(1, "aaabbc"[random() % 6]);
    const int action = random() % 16;
    if (action == 0) {
      clients_.erase(client);
    } else if (action == 1) {
      client->is_idle = !client->owner.empty();
      client->seat->SetIdle(true);
    } else if (client->owner.empty()) {
      const bool was_full = Owned() == kMostOwned;
      const bool had_idle = std::ranges::any_of(clients_, &Client::is_idle);
      if (!Claim(*client, owner)) {
        ++refusals;
        ASSERT_TRUE(was_full && !had_idle);
        ASSERT_LE(std::max({Held("a"), Held("b"), Held("c")}), Held(owner) + 1);
      }
      for (const Client& gone : CloseEvicted()) {
        ++evictions;
        ASSERT_TRUE(was_full);
        ASSERT_EQ(gone.is_idle, had_idle);
        ASSERT_TRUE(gone.is_idle || Held(gone.owner) >= Held(owner));
      }
    }
    ASSERT_LE(Owned(), kMostOwned);
  }
  EXPECT_GT(refusals, 20);
  EXPECT_GT(evictions, 20);
}

}  // namespace
}  // namespace reprise::net
