#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <string>

#include "absl/strings/ascii.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/flags/flag_set.h"

namespace reprise::cli {
namespace {

Status ConfirmIfLast(const Client& client, const std::string& address) {
  ASSIGN_OR_RETURN(const v1::ListWorkersResponse fleet, client.ListWorkers());
  const auto worker = std::ranges::find(fleet.workers(), address, &v1::WorkerStatus::address);
  if (worker == fleet.workers().end() || worker->state() != v1::WORKER_STATE_READY) {
    return OkStatus();
  }
  const auto could_take_over = [&](const v1::WorkerStatus& other) {
    return other.address() != address && other.state() == v1::WORKER_STATE_READY &&
           other.model() == worker->model();
  };
  if (std::ranges::any_of(fleet.workers(), could_take_over)) return OkStatus();

  Show(fmt::format("{} is the last worker that serves {}. Drain it? [y/N] ",
                   EscapeControls(address), EscapeControls(worker->model())));
  std::string answer;
  if (!std::getline(std::cin, answer)) Show("\n");
  absl::StripAsciiWhitespace(&answer);
  absl::AsciiStrToLower(&answer);
  if (answer == "y" || answer == "yes") return OkStatus();
  return Cancelled("the last worker was not drained; --yes drains it without asking");
}

Status Drain(const Client& client, const std::string& worker, bool asks) {
  if (asks) RETURN_IF_ERROR(ConfirmIfLast(client, worker));
  RETURN_IF_ERROR(client.DrainWorker(worker));
  Show(fmt::format("{} is draining.\n", EscapeControls(worker)));
  return OkStatus();
}

Status Undrain(const Client& client, const std::string& worker) {
  RETURN_IF_ERROR(client.UndrainWorker(worker));
  Show(fmt::format("{} takes requests.\n", EscapeControls(worker)));
  return OkStatus();
}

Status Purge(const Client& client, const std::string& tenant) {
  ASSIGN_OR_RETURN(const v1::PurgeTenantResponse purged, client.PurgeTenant(tenant));
  Show(fmt::format("Purged {}. Chunks: {}. Conversations: {}.\n", EscapeControls(tenant),
                   FormatCount(purged.chunks()), FormatCount(purged.conversations())));
  if (purged.unreached_workers().empty()) return OkStatus();
  return Unavailable("these workers may still hold its data, until they are back: {}",
                     fmt::join(purged.unreached_workers(), ", "));
}

Status LoadAdapter(const Client& client, const v1::LoadAdapterRequest& request) {
  ASSIGN_OR_RETURN(const v1::LoadAdapterResponse loaded, client.LoadAdapter(request));
  Show(fmt::format("Serving {}. Its hash is {}.\n", EscapeControls(request.name()),
                   EscapeControls(loaded.adapter_hash())));
  if (loaded.failures().empty()) return OkStatus();
  return Unavailable("some workers have yet to load it: {}", fmt::join(loaded.failures(), "; "));
}

Status UnloadAdapter(const Client& client, const std::string& name) {
  ASSIGN_OR_RETURN(const v1::UnloadAdapterResponse unloaded, client.UnloadAdapter(name));
  Show(fmt::format("{} is no longer served.\n", EscapeControls(name)));
  if (unloaded.failures().empty()) return OkStatus();
  return Unavailable("some workers still hold it: {}", fmt::join(unloaded.failures(), "; "));
}

}  // namespace

Status RunAdmin(Arguments arguments) {
  std::string action;
  std::string name;
  std::string folder;
  std::string model;
  bool yes = false;
  ConnectionOptions connection;
  FlagSet flags("reprise admin",
                "Drains or undrains a worker, purges a tenant's cache and records, or loads or\n"
                "unloads a LoRA adapter. Where the service has tenants, it takes an admin's key.");
  flags.AddPositional("ACTION", &action, "drain, undrain, purge, load-adapter or unload-adapter");
  flags.AddPositional("NAME", &name,
                      "A worker's address as 'reprise status' shows it, a tenant or an adapter");
  flags.AddOptionalPositional("DIR", &folder,
                              "For load-adapter: its folder, under the workers' --adapter-root");
  flags.Add("model", &model, "For load-adapter: the model that it adapts, if several are served");
  flags.Add("yes", &yes, "Do not ask before draining the last worker of a model");
  AddConnectionFlags(flags, &connection);
  flags.ParseOrExit(arguments);
  if (action == "load-adapter" ? folder.empty() : !folder.empty() || !model.empty()) {
    flags.ExitWithUsageError("load-adapter needs DIR, and no other action takes that or --model");
  }

  ASSIGN_OR_RETURN(const auto client, Client::Connect(connection));
  if (action == "drain") return Drain(*client, name, /*asks=*/!yes);
  if (action == "undrain") return Undrain(*client, name);
  if (action == "purge") return Purge(*client, name);
  if (action == "unload-adapter") return UnloadAdapter(*client, name);
  if (action == "load-adapter") {
    v1::LoadAdapterRequest request;
    request.set_name(name);
    request.set_path(folder);
    request.set_model(model);
    return LoadAdapter(*client, request);
  }
  flags.ExitWithUsageError(
      fmt::format("'{}' is not drain, undrain, purge, load-adapter or unload-adapter", action));
}

}  // namespace reprise::cli
