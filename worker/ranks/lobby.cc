#include "worker/ranks/lobby.h"

#include <future>
#include <list>

#include "absl/time/clock.h"
#include "common/base/alarm.h"
#include "common/base/log.h"
#include "worker/ranks/wire.h"

namespace reprise::ranks {
namespace {

// One more displaces the oldest. A rank needs its place for two round trips, and dials again.
constexpr size_t kMostVisits = 64;

// A connection that has yet to say who it is.
class Visit {
 public:
  Visit(Socket socket, const Trust& trust)
      : socket_(std::move(socket)),
        greeting_(std::async(std::launch::async, [this, &trust] { return Hear(trust); })) {}
  ~Visit() {
    if (greeting_.valid()) socket_.Interrupt();
  }

  bool has_ended() const {
    return greeting_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  bool is_overdue() const {
    return absl::FromChrono(Lobby::Clock::now() - began_) > kGreetingTimeout;
  }

  // For a visit that has ended.
  StatusOr<Frame> TakeGreeting() { return greeting_.get(); }
  Socket& socket() { return socket_; }

 private:
  StatusOr<Frame> Hear(const Trust& trust) {
    socket_.SetTimeout(kGreetingTimeout);
    RETURN_IF_ERROR(trust.SecureAsLeader(socket_));
    ASSIGN_OR_RETURN(Frame greeting, socket_.Read(kLongestGreeting));
    RETURN_IF_ERROR(trust.Check(socket_));
    return greeting;
  }

  const Lobby::Clock::time_point began_ = Lobby::Clock::now();
  Socket socket_;
  std::future<StatusOr<Frame>> greeting_;  // Last, since destroying it waits for the thread.
};

}  // namespace

Lobby::Lobby(Socket listener, Trust trust, int ranks)
    : listener_(std::move(listener)),
      trust_(std::move(trust)),
      last_heard_(ranks),
      porter_([this](const std::stop_token& stop) { Attend(stop); }) {}

std::optional<Lobby::Applicant> Lobby::NextApplicant(absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  admitting_ = true;
  if (applicants_.empty()) applied_.WaitWithTimeout(&mutex_, timeout);
  if (applicants_.empty()) return std::nullopt;
  Applicant applicant = std::move(applicants_.front());
  applicants_.pop_front();
  return applicant;
}

Lobby::Clock::time_point Lobby::LastHeard(int rank) const {
  const absl::MutexLock lock(&mutex_);
  return last_heard_[rank];
}

void Lobby::Attend(const std::stop_token& stop) {
  std::list<Visit> visits;
  const auto settle = [&](Visit& visit) {
    if (!visit.has_ended()) return visit.is_overdue();
    const Status received = Receive(visit.socket(), visit.TakeGreeting());
    if (received.ok()) return true;
    LogWarning("a connection was turned away", {{"error", received}});
    // A rank that merely could not be heard gets no farewell, so that it dials again.
    if (absl::IsUnauthenticated(received)) {
      visit.socket().Write(FrameKind::kFarewell, MessageOf(received)).IgnoreError();
    }
    return true;
  };
  while (!stop.stop_requested()) {
    const bool is_dialled = listener_.AwaitReadable(kAlarmInterval);
    visits.remove_if(settle);
    if (!is_dialled) continue;
    StatusOr<Socket> socket = listener_.Accept();
    if (!visits.empty() && (!socket.ok() || visits.size() == kMostVisits)) visits.pop_front();
    if (socket.ok()) {
      visits.emplace_back(*std::move(socket), trust_);
    } else {
      absl::SleepFor(kAlarmInterval);  // Descriptors have run out.
    }
  }
}

Status Lobby::Receive(Socket& socket, const StatusOr<Frame>& greeting) {
  RETURN_IF_ERROR(greeting.status());
  const bool is_ready = greeting->kind == FrameKind::kControl;
  int32_t rank = 0;
  Settings settings;
  RETURN_IF_ERROR(is_ready ? Unpack(greeting->payload, rank, settings)
                           : Unpack(greeting->payload, rank));
  {
    const absl::MutexLock lock(&mutex_);
    if (is_ready && admitting_) {
      applicants_.push_back({std::move(socket), rank, std::move(settings)});
      applied_.Signal();
      return OkStatus();
    }
    if (rank > 0 && rank < std::ssize(last_heard_)) last_heard_[rank] = Clock::now();
  }
  return socket.Write(FrameKind::kHeartbeat, "");
}

}  // namespace reprise::ranks
