#include "worker/ranks/processes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "worker/ranks/link_communicator.h"
#include "worker/ranks/parallel_model.h"

namespace reprise::ranks {
namespace {

using Clock = Lobby::Clock;

constexpr absl::Duration kRedialInterval = absl::Milliseconds(200);
constexpr absl::Duration kHeraldInterval = absl::Seconds(1);

bool IsOverdue(Clock::time_point last_heard, const GroupOptions& options) {
  return absl::FromChrono(Clock::now() - last_heard) > options.start_timeout();
}

std::string DescribeDraftHead(const std::optional<DraftHeadTraits>& head) {
  if (!head) return "a --draft that loads no MTP layer";
  if (!head->hash) return "a --draft that loads the MTP layer";
  return fmt::format("a --draft-model with the hash {:016x}", *head->hash);
}

Settings SettingsOf(const Backend& backend, const Checkpoint& checkpoint,
                    const GroupOptions& options) {
  return {fmt::format("protocol version {}", kProtocolVersion),
          fmt::format("--tp {}", options.ranks),
          fmt::format("--slices {}", options.slices),
          fmt::format("the arithmetic of {}", backend.arithmetic()),
          fmt::format("a checkpoint with the hash {}", ToHex(checkpoint.content_hash())),
          DescribeDraftHead(checkpoint.Traits().draft_head)};
}

Status CheckFit(int rank, Settings theirs, const Group& group, const Settings& settings) {
  theirs.resize(settings.size());
  if (const auto [its, ours] = std::ranges::mismatch(theirs, settings); its != theirs.end()) {
    return FailedPrecondition("rank {} has {}, and the leader has {}", rank, *its, *ours);
  }
  if (rank < 1 || rank >= group.options().ranks || group.link(rank) != nullptr) {
    return FailedPrecondition("rank {} is taken", rank);
  }
  return OkStatus();
}

Status Admit(Lobby::Applicant applicant, Group& group, const Settings& settings,
             std::string_view ticket) {
  if (Status fit = CheckFit(applicant.rank, applicant.settings, group, settings); !fit.ok()) {
    applicant.socket.Write(FrameKind::kFarewell, MessageOf(fit)).IgnoreError();
    return fit;
  }
  RETURN_IF_ERROR(applicant.socket.Write(FrameKind::kControl, ticket));
  group.AddProcess(applicant.rank, std::move(applicant.socket));
  LogInfo("a rank has joined", {{"rank", applicant.rank}});
  return OkStatus();
}

struct Answer {
  Socket socket;
  Frame frame;
};

// One attempt. UNAVAILABLE is worth another.
StatusOr<Answer> Greet(const ProcessOptions& options, FrameKind kind, std::string_view greeting,
                       absl::Duration patience) {
  ASSIGN_OR_RETURN(Socket socket, Socket::Dial(options.leader));
  socket.SetTimeout(patience);
  RETURN_IF_ERROR(options.trust.SecureAsFollower(socket));
  socket.Write(kind, greeting).IgnoreError();  // The read will fail too.
  StatusOr<Frame> answer = socket.Read(kLongestGreeting);
  RETURN_IF_ERROR(WithContext(answer.status(), "the leader did not answer"));
  if (answer->kind == FrameKind::kFarewell) {
    return FailedPrecondition("the leader turned this rank away: {}", answer->payload);
  }
  // A heartbeat asks only for patience, and its sender has hung up.
  if (answer->kind != FrameKind::kHeartbeat) {
    RETURN_IF_ERROR(WithContext(options.trust.Check(socket), "the leader is not to be trusted"));
  }
  return Answer{std::move(socket), *std::move(answer)};
}

StatusOr<Answer> AwaitAdmission(const ProcessOptions& options, std::string_view greeting) {
  LogInfo("waiting for the leader", {{"address", options.leader.ToString()}});
  for (Clock::time_point last_heard = Clock::now();; absl::SleepFor(kRedialInterval)) {
    StatusOr<Answer> answer =
        Greet(options, FrameKind::kControl, greeting, options.group.start_timeout());
    if (answer.ok() && answer->frame.kind == FrameKind::kHeartbeat) {
      last_heard = Clock::now();
    } else if (!absl::IsUnavailable(answer.status()) || IsOverdue(last_heard, options.group)) {
      return answer;
    }
  }
}

Connector ConnectorFor(const ProcessOptions& options, std::string ticket,
                       std::vector<Link*> links) {
  const int ranks = options.group.ranks;
  return options.fabric ? options.fabric->connector(std::move(ticket), ranks)
                        : LinkConnector(ranks, std::move(links));
}

}  // namespace

Leader::Leader(ProcessOptions options, Socket listener)
    : options_(std::move(options)),
      lobby_(std::make_unique<Lobby>(std::move(listener), options_.trust, options_.group.ranks)) {}

StatusOr<Leader> Leader::Listen(ProcessOptions options) {
  ASSIGN_OR_RETURN(Socket listener, Socket::Listen(options.leader));
  return Leader(std::move(options), std::move(listener));
}

Status Leader::AdmitAll(Group& group, const Settings& settings, std::string_view ticket) {
  LogInfo("waiting for the other ranks", {{"address", options_.leader.ToString()}});
  for (const Clock::time_point began = Clock::now();;) {
    std::vector<int> unheard;
    bool is_complete = true;
    for (int rank = 1; rank < options_.group.ranks; ++rank) {
      if (group.link(rank) != nullptr) continue;
      is_complete = false;
      const Clock::time_point last_heard = std::max(began, lobby_->LastHeard(rank));
      if (IsOverdue(last_heard, options_.group)) unheard.push_back(rank);
    }
    if (is_complete) return OkStatus();
    RETURN_IF_ERROR(group.alarm().status());
    if (!unheard.empty()) {
      return DeadlineExceeded("the ranks {} have not joined, nor been heard of in {}", unheard,
                              absl::FormatDuration(options_.group.start_timeout()));
    }
    std::optional<Lobby::Applicant> applicant = lobby_->NextApplicant(kAlarmInterval);
    if (!applicant) continue;
    const Status admitted = Admit(*std::move(applicant), group, settings, ticket);
    if (!admitted.ok()) LogWarning("a connection was turned away", {{"error", admitted}});
  }
}

StatusOr<std::unique_ptr<Model>> Leader::Load(Backend& backend, const Checkpoint& checkpoint) && {
  std::string ticket;
  if (options_.fabric) {
    ASSIGN_OR_RETURN(ticket, options_.fabric->make_ticket());
  }
  auto group = std::make_unique<Group>(options_.group);
  Alarm& alarm = group->alarm();  // It tells the ranks that have joined of a failure here.
  alarm.Raise(AdmitAll(*group, SettingsOf(backend, checkpoint, options_.group), ticket));
  lobby_ = nullptr;
  RETURN_IF_ERROR(alarm.status());

  std::vector<Link*> links;
  for (int rank = 1; rank < options_.group.ranks; ++rank) links.push_back(group->link(rank));
  alarm.Raise(group->AddThread({0, options_.group.slices, &backend,
                                ConnectorFor(options_, ticket, std::move(links)), checkpoint}));
  RETURN_IF_ERROR(alarm.status());
  return MakeParallelModel(std::move(group), checkpoint.Traits());
}

Follower::Follower(int rank, ProcessOptions options)
    : number_(rank), options_(std::move(options)), herald_([this] {
        // Join meets any failure again, and reports it.
        while (!prepared_.WaitForNotificationWithTimeout(kHeraldInterval)) {
          Greet(options_, FrameKind::kHeartbeat, Pack(int32_t{number_}), kGreetingTimeout)
              .IgnoreError();
        }
      }) {}

Status Follower::Join(Backend& backend, const Checkpoint& checkpoint) {
  prepared_.Notify();
  const Settings settings = SettingsOf(backend, checkpoint, options_.group);
  ASSIGN_OR_RETURN(Answer answer, AwaitAdmission(options_, Pack(int32_t{number_}, settings)));
  link_ = std::make_unique<Link>(std::move(answer.socket), "the leader", options_.group.timeout,
                                 alarm_);
  Connector connect = ConnectorFor(options_, std::move(answer.frame.payload), {link_.get()});
  rank_ = std::make_unique<Rank>(
      RankSetup{number_, options_.group.slices, &backend, std::move(connect), checkpoint}, *link_,
      alarm_);
  return OkStatus();
}

Follower::~Follower() {
  if (!prepared_.HasBeenNotified()) prepared_.Notify();
  if (rank_ != nullptr && !outcome()) alarm_.Raise(Cancelled("it was told to"));
}

std::optional<Status> Follower::outcome() const {
  const bool ended = rank_->AwaitEnd(absl::ZeroDuration());
  Status status = alarm_.status();
  if (!ended && status.ok()) return std::nullopt;
  return status;
}

}  // namespace reprise::ranks
