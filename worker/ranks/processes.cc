#include "worker/ranks/processes.h"

#include <fmt/ranges.h>

#include <chrono>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "worker/ranks/link_communicator.h"
#include "worker/ranks/parallel_model.h"

namespace reprise::ranks {
namespace {

using Clock = std::chrono::steady_clock;

// Whoever dials may be no rank at all, and gets little of the leader's time and memory.
constexpr absl::Duration kGreetingTimeout = absl::Seconds(2);
constexpr uint64_t kLongestGreeting = 4096;
constexpr absl::Duration kRedialInterval = absl::Milliseconds(200);

Clock::time_point JoinDeadline(const ProcessOptions& options) {
  return Clock::now() + absl::ToChronoMilliseconds(options.group.start_timeout());
}

// All that ranks must have in common, each as a phrase.
std::vector<std::string> SettingsOf(const Backend& backend, const Checkpoint& checkpoint,
                                    const GroupOptions& options) {
  return {fmt::format("protocol version {}", kProtocolVersion),
          fmt::format("numerics version {}", kNumericsVersion),
          fmt::format("--tp {}", options.ranks),
          fmt::format("--slices {}", options.slices),
          fmt::format("the arithmetic of {}", backend.arithmetic()),
          fmt::format("a checkpoint with the hash {}", ToHex(checkpoint.content_hash())),
          checkpoint.config().mtp ? "a --draft that loads the MTP layer"
                                  : "a --draft that loads no MTP layer"};
}

// A follower greets with its rank and settings. The leader answers with the fabric's ticket, or
// says farewell with its reason.
StatusOr<int> ReadGreeting(const Socket& socket, const Group& group,
                           const std::vector<std::string>& settings) {
  ASSIGN_OR_RETURN(const Frame frame, socket.Read(kLongestGreeting));
  int32_t rank = 0;
  std::vector<std::string> theirs;
  RETURN_IF_ERROR(Unpack(frame.payload, rank, theirs));
  theirs.resize(settings.size());
  if (const auto [its, ours] = std::ranges::mismatch(theirs, settings); its != theirs.end()) {
    return FailedPrecondition("rank {} has {}, and the leader has {}", rank, *its, *ours);
  }
  if (rank < 1 || rank >= group.options().ranks || group.link(rank) != nullptr) {
    return FailedPrecondition("rank {} is taken", rank);
  }
  return rank;
}

Status Admit(const Socket& listener, Group& group, const std::vector<std::string>& settings,
             std::string_view ticket) {
  ASSIGN_OR_RETURN(Socket socket, listener.Accept());
  socket.SetTimeout(kGreetingTimeout);
  const StatusOr<int> rank = ReadGreeting(socket, group, settings);
  if (!rank.ok()) {
    socket.Write(FrameKind::kFarewell, MessageOf(rank.status())).IgnoreError();
    return rank.status();
  }
  RETURN_IF_ERROR(socket.Write(FrameKind::kControl, ticket));
  group.AddProcess(*rank, std::move(socket));
  LogInfo("a rank has joined", {{"rank", *rank}});
  return OkStatus();
}

Status AdmitAll(Group& group, const std::vector<std::string>& settings, std::string_view ticket,
                const ProcessOptions& options) {
  ASSIGN_OR_RETURN(const Socket listener, Socket::Listen(options.leader));
  LogInfo("waiting for the other ranks", {{"address", options.leader.ToString()}});
  for (const Clock::time_point deadline = JoinDeadline(options);;) {
    std::vector<int> missing;
    for (int rank = 1; rank < options.group.ranks; ++rank) {
      if (group.link(rank) == nullptr) missing.push_back(rank);
    }
    if (missing.empty()) return OkStatus();
    RETURN_IF_ERROR(group.alarm().status());
    if (Clock::now() > deadline) {
      return DeadlineExceeded("the ranks {} have not joined in {}", missing,
                              absl::FormatDuration(options.group.start_timeout()));
    }
    if (!listener.AwaitReadable(kAlarmInterval)) continue;
    if (const Status admitted = Admit(listener, group, settings, ticket); !admitted.ok()) {
      LogWarning("a connection was turned away", {{"error", admitted}});
    }
  }
}

StatusOr<Socket> DialLeader(const ProcessOptions& options) {
  LogInfo("waiting for the leader", {{"address", options.leader.ToString()}});
  for (const Clock::time_point deadline = JoinDeadline(options);;) {
    StatusOr<Socket> socket = Socket::Dial(options.leader);
    if (socket.ok() || Clock::now() > deadline) return socket;
    absl::SleepFor(kRedialInterval);
  }
}

Connector ConnectorFor(const ProcessOptions& options, std::string ticket,
                       std::vector<Link*> links) {
  const int ranks = options.group.ranks;
  return options.fabric ? options.fabric->connector(std::move(ticket), ranks)
                        : LinkConnector(ranks, std::move(links));
}

}  // namespace

StatusOr<std::unique_ptr<Model>> LoadAsLeader(Backend& backend, const Checkpoint& checkpoint,
                                              const ProcessOptions& options) {
  std::string ticket;
  if (options.fabric) {
    ASSIGN_OR_RETURN(ticket, options.fabric->make_ticket());
  }
  auto group = std::make_unique<Group>(options.group);
  Alarm& alarm = group->alarm();  // It tells the ranks that have joined of a failure here.
  alarm.Raise(AdmitAll(*group, SettingsOf(backend, checkpoint, options.group), ticket, options));
  RETURN_IF_ERROR(alarm.status());

  std::vector<Link*> links;
  for (int rank = 1; rank < options.group.ranks; ++rank) links.push_back(group->link(rank));
  alarm.Raise(group->AddThread({0, options.group.slices, &backend,
                                ConnectorFor(options, ticket, std::move(links)), checkpoint}));
  RETURN_IF_ERROR(alarm.status());
  return MakeParallelModel(std::move(group), checkpoint.config());
}

StatusOr<std::unique_ptr<Follower>> Follower::Join(int rank, Backend& backend,
                                                   const Checkpoint& checkpoint,
                                                   const ProcessOptions& options) {
  ASSIGN_OR_RETURN(Socket socket, DialLeader(options));
  socket.SetTimeout(options.group.start_timeout());
  const std::string greeting = Pack(int32_t{rank}, SettingsOf(backend, checkpoint, options.group));
  socket.Write(FrameKind::kControl, greeting).IgnoreError();  // The read will fail too.
  StatusOr<Frame> answer = socket.Read(kLongestGreeting);
  RETURN_IF_ERROR(WithContext(answer.status(), "the leader did not answer"));
  if (answer->kind != FrameKind::kControl) {
    return FailedPrecondition("the leader turned this rank away: {}", answer->payload);
  }

  std::unique_ptr<Follower> follower(new Follower);
  follower->link_ = std::make_unique<Link>(std::move(socket), "the leader", options.group.timeout,
                                           follower->alarm_);
  Connector connect = ConnectorFor(options, std::move(answer->payload), {follower->link_.get()});
  follower->rank_ = std::make_unique<Rank>(
      RankSetup{rank, options.group.slices, &backend, std::move(connect), checkpoint},
      *follower->link_, follower->alarm_);
  return follower;
}

Follower::~Follower() {
  if (!outcome()) alarm_.Raise(Cancelled("it was told to"));
}

std::optional<Status> Follower::outcome() const {
  const bool ended = rank_->AwaitEnd(absl::ZeroDuration());
  Status status = alarm_.status();
  if (!ended && status.ok()) return std::nullopt;
  return status;
}

}  // namespace reprise::ranks
