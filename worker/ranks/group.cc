#include "worker/ranks/group.h"

namespace reprise::ranks {

Group::~Group() {
  for (const std::unique_ptr<Link>& link : links_) {
    if (link != nullptr) link->Close();
  }
}

Status Group::AddThread(RankSetup setup) {
  ASSIGN_OR_RETURN(auto ends, Socket::Pair());
  AddProcess(setup.rank, std::move(ends.first));
  Link& far_end = *thread_links_.emplace_back(
      std::make_unique<Link>(std::move(ends.second), "the leader", options_.timeout, alarm_));
  threads_.push_back(std::make_unique<Rank>(std::move(setup), far_end, alarm_));
  return OkStatus();
}

void Group::AddProcess(int rank, Socket socket) {
  links_[rank] = std::make_unique<Link>(std::move(socket), fmt::format("rank {}", rank),
                                        options_.timeout, alarm_);
}

Status Group::AwaitShards() {
  RETURN_IF_ERROR(Collect(options_.ranks, options_.start_timeout()).status());
  // Reading weights waits for no other rank, and takes as long as the disk does.
  return Collect(options_.ranks, absl::InfiniteDuration()).status();
}

StatusOr<std::vector<std::string>> Group::AskAll(const Command& command, const StepPlan& plan,
                                                 std::span<const uint32_t> masks) {
  const std::string message = PackCommand(command, plan, masks);
  const absl::MutexLock lock(&asking_);
  for (const std::unique_ptr<Link>& link : links_) link->Send(FrameKind::kControl, message);
  const bool slow = command.verb == Verb::kMakeRunner || command.verb == Verb::kDropRunner;
  return Collect(options_.ranks, slow ? options_.start_timeout() : options_.timeout);
}

Status Group::AskEach(const Command& command, std::span<const std::span<const uint32_t>> words) {
  REPRISE_CHECK(words.size() == links_.size());
  const absl::MutexLock lock(&asking_);
  for (size_t rank = 0; rank < links_.size(); ++rank) {
    links_[rank]->Send(FrameKind::kControl, PackCommand(command, {}, words[rank]));
  }
  return Collect(options_.ranks, options_.timeout).status();
}

StatusOr<std::string> Group::AskFirst(const Command& command) {
  const absl::MutexLock lock(&asking_);
  links_[0]->Send(FrameKind::kControl, PackCommand(command));
  ASSIGN_OR_RETURN(std::vector<std::string> answers, Collect(1, options_.timeout));
  return std::move(answers[0]);
}

StatusOr<std::vector<std::string>> Group::Collect(int ranks, absl::Duration patience) {
  std::vector<std::string> messages(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    StatusOr<std::string> message = links_[rank]->Receive(FrameKind::kControl, patience);
    alarm_.Raise(message.status());
    RETURN_IF_ERROR(alarm_.status());
    messages[rank] = *std::move(message);
  }
  return messages;
}

}  // namespace reprise::ranks
