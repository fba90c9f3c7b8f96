// The leader's hold on the ranks of one model.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/ranks/command.h"
#include "worker/ranks/rank.h"

namespace reprise::ranks {

struct GroupOptions {
  int ranks = 1;
  int slices = 4;
  // For a rank's heartbeat, and for a step. Starting up may take kStartFactor times as long.
  absl::Duration timeout = absl::Seconds(30);
  // Whether all ranks take their memory from one device, and not each from its own.
  bool share_memory = false;

  static constexpr int kStartFactor = 20;
  absl::Duration start_timeout() const { return kStartFactor * timeout; }
};

// Once the alarm is raised, every rank stops and every call fails.
class Group {
 public:
  explicit Group(const GroupOptions& options) : options_(options), links_(options.ranks) {}
  // Ends every rank: with success, unless the alarm is raised.
  ~Group();

  const GroupOptions& options() const { return options_; }
  Alarm& alarm() { return alarm_; }

  // Each rank is added once, in one of these ways, before any of the calls that follow.
  Status AddThread(RankSetup setup);
  void AddProcess(int rank, Socket socket);
  Link* link(int rank) const { return links_[rank].get(); }  // Null until the rank is added.

  bool in_one_process() const { return threads_.size() == links_.size(); }

  // Waits until every rank has connected and loaded.
  Status AwaitShards();

  // These are thread-safe: ranks get the commands of all threads in one order.
  StatusOr<std::vector<std::string>> AskAll(const Command& command, const StepPlan& plan = {},
                                            std::span<const uint32_t> masks = {});
  // `words` has the masks of each rank's command.
  Status AskEach(const Command& command, std::span<const std::span<const uint32_t>> words);
  StatusOr<std::string> AskFirst(const Command& command);

 private:
  // A message from each of the first `ranks`.
  StatusOr<std::vector<std::string>> Collect(int ranks, absl::Duration patience);

  const GroupOptions options_;
  Alarm alarm_;
  absl::Mutex asking_;
  std::vector<std::unique_ptr<Link>> links_;         // By rank.
  std::vector<std::unique_ptr<Link>> thread_links_;  // The far ends, for ranks that are threads.
  std::vector<std::unique_ptr<Rank>> threads_;
};

}  // namespace reprise::ranks
