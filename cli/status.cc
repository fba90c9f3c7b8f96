#include <google/protobuf/util/json_util.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/base/json.h"
#include "common/flags/flag_set.h"

namespace reprise::cli {
namespace {

std::string ShareOfCache(int64_t tokens, const v1::WorkerStatus& worker) {
  return fmt::format("{} ({}%)", FormatCount(tokens),
                     100 * tokens / std::max<int64_t>(worker.kv_capacity_tokens(), 1));
}

std::vector<std::string> WorkerRow(const v1::WorkerStatus& worker) {
  return {EscapeControls(worker.address()),
          worker.state() == v1::WORKER_STATE_READY ? Styled(Style::kGreen, "ready")
                                                   : Styled(Style::kYellow, "draining"),
          EscapeControls(worker.device()),
          fmt::format("{}/{}", worker.running(), worker.slots()),
          FormatCount(worker.waiting()),
          FormatCount(worker.kv_capacity_tokens()),
          ShareOfCache(worker.kv_active_tokens(), worker),
          ShareOfCache(worker.kv_cached_tokens(), worker),
          FormatCount(worker.conversations())};
}

// A table for each model and fingerprint, then the workers that do not answer.
std::string DescribeFleet(const v1::ListWorkersResponse& fleet) {
  const Table empty({"worker", "state", "device", ">running", ">waiting", ">KV tokens", ">in use",
                     ">cached", ">conversations"});
  std::map<std::pair<std::string, std::string>, Table> tables;
  std::string unreachable;
  int ready = 0;
  for (const v1::WorkerStatus& worker : fleet.workers()) {
    if (worker.state() == v1::WORKER_STATE_UNREACHABLE) {
      unreachable += fmt::format("  {}  {}\n", EscapeControls(worker.address()),
                                 EscapeControls(worker.error()));
      continue;
    }
    ready += worker.state() == v1::WORKER_STATE_READY;
    tables
        .try_emplace({EscapeControls(worker.model()), EscapeControls(worker.fingerprint())}, empty)
        .first->second.AddRow(WorkerRow(worker));
  }
  std::string text;
  for (const auto& [model, table] : tables) {
    text += fmt::format("{}, fingerprint {}\n{}\n", Styled(Style::kBold, model.first), model.second,
                        table.ToString());
  }
  if (!unreachable.empty()) text += Styled(Style::kRed, "Unreachable") + '\n' + unreachable + '\n';
  return text + fmt::format("Workers ready: {} of {}. Requests queued in the scheduler: {}.\n",
                            ready, fleet.workers_size(), fleet.queued());
}

StatusOr<std::string> FleetAsJson(const v1::ListWorkersResponse& fleet) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(fleet, &json, options);
  if (!status.ok()) return Internal("cannot print JSON: {}", status.ToString());
  return EscapeControls(json) + '\n';
}

StatusOr<std::string> ReadFleet(const Client& client, bool json) {
  ASSIGN_OR_RETURN(const v1::ListWorkersResponse fleet, client.ListWorkers());
  return json ? FleetAsJson(fleet) : DescribeFleet(fleet);
}

// Outlasts a service that restarts, since that is when people watch.
Status Watch(const Client& client, bool json) {
  constexpr std::string_view kClearScreen = "\x1B[H\x1B[2J";
  const bool redraws = !json && isatty(STDOUT_FILENO) != 0;
  for (; std::ferror(stdout) == 0; absl::SleepFor(absl::Seconds(1))) {
    StatusOr<std::string> text = ReadFleet(client, json);
    if (absl::IsUnavailable(text.status()) || absl::IsDeadlineExceeded(text.status())) {
      const std::string_view error = MessageOf(text.status());
      text = (json ? EscapeControls(fmt::format(R"({{"error":{}}})", DumpJson(error)))
                   : Styled(Style::kRed, EscapeControls(error))) +
             '\n';
    }
    RETURN_IF_ERROR(text.status());
    Show(fmt::format("{}{}{}", redraws ? kClearScreen : "", *text, redraws || json ? "" : "\n"));
  }
  return Unavailable("cannot write the output");
}

}  // namespace

Status RunStatus(Arguments arguments) {
  bool json = false;
  bool watch = false;
  ConnectionOptions connection;
  FlagSet flags(
      "reprise status",
      "Shows a running service's workers, their load and their caches. Where the service\n"
      "has tenants, it takes an admin's key.");
  flags.Add("json", &json, "Print the answer of Admin.ListWorkers as JSON");
  flags.Add("watch", &watch, "Show it again every second, until Ctrl-C");
  AddConnectionFlags(flags, &connection);
  flags.ParseOrExit(arguments);

  ASSIGN_OR_RETURN(const auto client, Client::Connect(connection));
  if (watch) return Watch(*client, json);
  ASSIGN_OR_RETURN(const std::string text, ReadFleet(*client, json));
  Show(text);
  return OkStatus();
}

}  // namespace reprise::cli
