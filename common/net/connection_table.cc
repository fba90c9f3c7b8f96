#include "common/net/connection_table.h"

#include <algorithm>
#include <chrono>

namespace reprise::net {
namespace {

// What strangers can make a process hold is in proportion to this, however large the table.
constexpr size_t kMostStrangers = 4096;
// A newcomer has at least this long to show whose it is, however fast others arrive.
constexpr absl::Duration kStrangersGrace = absl::Milliseconds(100);
constexpr absl::Duration kWaitForRoom = absl::Milliseconds(10);

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

ConnectionTable::ConnectionTable(int capacity)
    : capacity_(capacity), most_owned_(capacity_ - std::max<size_t>(capacity_ / 8, 1)) {}

std::unique_ptr<ConnectionTable::Seat> ConnectionTable::Admit() {
  const absl::MutexLock lock(&mutex_);
  if (!HasRoom() && evicted_.empty() && !strangers_.empty() &&
      SteadyNow() - strangers_.front()->taken_at_ >= kStrangersGrace) {
    Evict(*strangers_.front());
  }
  if (!mutex_.AwaitWithTimeout(absl::Condition(this, &ConnectionTable::HasRoom), kWaitForRoom)) {
    return nullptr;
  }
  std::unique_ptr<Seat> seat(new Seat(shared_from_this()));
  seat->taken_at_ = SteadyNow();
  Join(*seat, strangers_);
  return seat;
}

bool ConnectionTable::HasRoom() const {
  const size_t unowned = strangers_.size() + evicted_.size();
  return unowned < kMostStrangers && unowned + owned_ < capacity_;
}

bool ConnectionTable::MakeRoomFor(const std::string& owner) {
  if (owned_ < most_owned_) return true;
  const auto with_most = [this](Line Holding::* line) ABSL_SHARED_LOCKS_REQUIRED(mutex_) -> Line& {
    const auto size = [line](const auto& entry) { return (entry.second.*line).size(); };
    return std::ranges::max_element(owners_, {}, size)->second.*line;
  };
  if (Line& idle = with_most(&Holding::idle); !idle.empty()) {
    Evict(*idle.front());
    return true;
  }
  Line& busy = with_most(&Holding::busy);
  const auto own = owners_.find(owner);
  if (busy.size() <= (own == owners_.end() ? 0 : own->second.busy.size()) + 1) return false;
  Evict(*busy.back());
  return true;
}

void ConnectionTable::Evict(Seat& seat) {
  Leave(seat);
  Join(seat, evicted_);
  if (seat.evict_) seat.evict_();
}

void ConnectionTable::Join(Seat& seat, Line& line) {
  seat.line_ = &line;
  seat.place_ = line.insert(line.end(), &seat);
}

void ConnectionTable::Leave(Seat& seat) {
  seat.line_->erase(seat.place_);
  if (seat.owner_ == nullptr) return;
  --owned_;
  const auto holding = owners_.find(*std::exchange(seat.owner_, nullptr));
  if (holding->second.idle.empty() && holding->second.busy.empty()) owners_.erase(holding);
}

ConnectionTable::Seat::~Seat() {
  const absl::MutexLock lock(&table_->mutex_);
  table_->Leave(*this);
}

void ConnectionTable::Seat::OnEviction(std::function<void()> evict) {
  const absl::MutexLock lock(&table_->mutex_);
  evict_ = std::move(evict);
  if (line_ == &table_->evicted_) evict_();
}

Status ConnectionTable::Seat::Claim(const std::string& owner) {
  ConnectionTable& table = *table_;
  const absl::MutexLock lock(&table.mutex_);
  if (line_ == &table.evicted_ || (owner_ == nullptr && !table.MakeRoomFor(owner))) {
    return ResourceExhausted("the server is at its limit of {} connections", table.most_owned_);
  }
  table.Leave(*this);
  auto& [name, holding] = *table.owners_.try_emplace(owner).first;
  owner_ = &name;
  ++table.owned_;
  Join(*this, holding.busy);
  return OkStatus();
}

void ConnectionTable::Seat::SetIdle(bool is_idle) {
  const absl::MutexLock lock(&table_->mutex_);
  if (owner_ == nullptr) return;
  Holding& holding = table_->owners_.at(*owner_);
  Line& line = is_idle ? holding.idle : holding.busy;
  if (line_ != &line) line.splice(line.end(), *std::exchange(line_, &line), place_);
}

}  // namespace reprise::net
