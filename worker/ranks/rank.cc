#include "worker/ranks/rank.h"

#include <cstdlib>
#include <map>

#include "common/base/log.h"
#include "common/base/log_queue.h"
#include "worker/model/load_model.h"
#include "worker/ranks/command.h"
#include "worker/ranks/remote_pages.h"

namespace reprise::ranks {
namespace {

template <typename T>
StatusOr<std::string> PackResult(const StatusOr<T>& result) {
  if (!result.ok()) return result.status();
  return Pack(*result);
}

std::string PackProfile(const std::vector<OperationTime>& times) {
  std::vector<std::string> names;
  std::vector<int64_t> calls;
  std::vector<double> seconds;
  for (const OperationTime& time : times) {
    names.push_back(time.name);
    calls.push_back(time.calls);
    seconds.push_back(time.seconds);
  }
  return Pack(names, calls, seconds);
}

class RankLoop {
 public:
  RankLoop(RankSetup setup, Link& link, Alarm& alarm)
      : setup_(std::move(setup)), link_(link), alarm_(alarm) {}

  // The alarm comes before the members go, for their steps may be waiting for other ranks.
  void Run() { alarm_.Raise(WithContext(Serve(), fmt::format("rank {}", setup_.rank))); }

 private:
  Status Serve() {
    ASSIGN_OR_RETURN(communicator_, setup_.connect(*setup_.backend, setup_.rank, alarm_));
    link_.Send(FrameKind::kControl, "");
    ASSIGN_OR_RETURN(model_,
                     LoadShard(*setup_.backend, setup_.checkpoint, setup_.slices, *communicator_));
    link_.Send(FrameKind::kControl, "");
    Command command;
    StepPlan plan;
    while (true) {
      const StatusOr<std::string> message = link_.Receive(FrameKind::kControl);
      if (!message.ok()) return alarm_.status();
      RETURN_IF_ERROR(UnpackCommand(*message, command, plan, masks_));
      ASSIGN_OR_RETURN(const std::string answer, Execute(command, plan));
      RETURN_IF_ERROR(alarm_.status());  // Or the answer may rest on blocks that never came.
      link_.Send(FrameKind::kControl, answer);
    }
  }

  StatusOr<std::string> Execute(const Command& command, const StepPlan& plan) {
    switch (command.verb) {
      case Verb::kFixedBytes: {
        ASSIGN_OR_RETURN(const int64_t free_bytes, setup_.backend->FreeBytes());
        return Pack(model_->FixedBytes(command.limits), free_bytes);
      }
      case Verb::kPageBytes:
        return Pack(model_->PageBytes(command.limits.page_tokens));
      case Verb::kMakeRunner: {
        ASSIGN_OR_RETURN(runners_[command.runner], model_->MakeRunner(command.limits));
        pages_[command.runner] = command.limits.pages;
        return "";
      }
      case Verb::kDropRunner:
        page_servers_.erase(command.runner);
        pages_.erase(command.runner);
        runners_.erase(command.runner);
        return "";
      default:
        if (!runners_.contains(command.runner)) return Internal("no runner {}", command.runner);
        return ExecuteOn(*runners_[command.runner], command, plan);
    }
  }

  StatusOr<std::string> ExecuteOn(Runner& runner, const Command& command, const StepPlan& plan) {
    switch (command.verb) {
      case Verb::kLaunch:
        RETURN_IF_ERROR(runner.Launch(plan));
        return "";
      case Verb::kLaunchDraft:
        RETURN_IF_ERROR(runner.LaunchDraft(plan));
        return "";
      case Verb::kSupplyMasks:
        RETURN_IF_ERROR(runner.SupplyMasks(masks_));
        return "";
      case Verb::kWriteAdapters: {
        const std::span<const std::byte> piece = std::as_bytes(std::span(masks_));
        RETURN_IF_ERROR(runner.WriteAdapters(command.offset, {&piece, 1}));
        return "";
      }
      case Verb::kAwait:
        return PackResult(runner.Await());
      case Verb::kProfile:
        return PackProfile(runner.Profile());
      case Verb::kReadKv:
        return PackResult(runner.ReadKv(command.layer, command.page));
      case Verb::kReadLogits:
        return PackResult(runner.ReadLogits(command.output));
      case Verb::kPageRegions:
        return PackResult(runner.PageRegions());
      case Verb::kServePages:
        return ServePages(runner, command.runner);
      default:
        return Internal("unknown command {}", static_cast<int>(command.verb));
    }
  }

  StatusOr<std::string> ServePages(const Runner& runner, int32_t id) {
    ASSIGN_OR_RETURN(const std::vector<PageRegion> regions, runner.PageRegions());
    if (setup_.rank > 0) {
      if (!page_servers_.empty()) return Internal("another runner's pages are being served");
      ASSIGN_OR_RETURN(page_servers_[id], PageServer::Start(regions, pages_[id], link_, alarm_));
    }
    return Pack(regions);
  }

  const RankSetup setup_;
  Link& link_;
  Alarm& alarm_;
  std::unique_ptr<Communicator> communicator_;
  std::unique_ptr<Model> model_;
  std::vector<uint32_t> masks_;  // Those of the latest command.
  std::map<int32_t, std::unique_ptr<Runner>> runners_;
  std::map<int32_t, int> pages_;  // These two are by runner as well.
  std::map<int32_t, std::unique_ptr<PageServer>> page_servers_;
};

}  // namespace

Rank::Rank(RankSetup setup, Link& link, Alarm& alarm)
    : alarm_(alarm),
      thread_(std::async(std::launch::async, [setup = std::move(setup), &link, &alarm]() mutable {
        RankLoop(std::move(setup), link, alarm).Run();
      })) {}

Rank::~Rank() {
  while (alarm_.status().ok()) {
    if (AwaitEnd(kAlarmInterval)) return;
  }
  if (AwaitEnd(kExitGrace)) return;
  LogError("exiting without a rank that will not stop", {{"error", alarm_.status()}});
  FlushLogs();
  std::_Exit(EXIT_FAILURE);
}

bool Rank::AwaitEnd(absl::Duration timeout) const {
  return thread_.wait_for(absl::ToChronoMilliseconds(timeout)) == std::future_status::ready;
}

}  // namespace reprise::ranks
