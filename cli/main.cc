#include <algorithm>
#include <cstdio>
#include <vector>

#include "cli/commands.h"
#include "common/base/escape.h"
#include "common/base/log_queue.h"
#include "common/flags/flag_set.h"

namespace reprise::cli {
namespace {

struct Command {
  std::string_view name;
  Status (*run)(Arguments);
  std::string_view summary;
  int failure = 1;  // The exit status after an error. For DATA_LOSS, it is always 1.
};

constexpr Command kCommands[] = {
    {"demo", RunDemo, "Hold a conversation with a small model, and check every turn"},
    {"serve", RunServe, "Start a scheduler and its workers on this machine"},
    {"chat", RunChat, "Chat with a running service"},
    {"status", RunStatus, "Show the workers, their load and their caches"},
    {"admin", RunAdmin, "Drain or undrain a worker, or purge a tenant"},
    {"verify", RunVerify, "Check that cache and batch change no bit of an answer"},
    {"replay", RunReplay, "Check the receipts of earlier replies", 2},
    {"bench", RunBench, "Measure a running service under load"},
    {"simulate", RunSimulate, "Replay a trace through the routing and eviction code"},
    {"check", RunCheck, "Say whether a model will run, without its weights"},
    {"plan", RunPlan, "Show what a model takes of each GPU, for each --tp"},
    {"pull", RunPull, "Download a model"},
    {"tokenize", RunTokenize, "Show the prompt and the ids of a request"},
    {"tenants", RunTenants, "Check a tenants file, or make a key for one"},
};

void PrintUsage(std::FILE* stream) {
  fmt::print(stream,
             "Usage: reprise COMMAND [FLAGS]\n\n"
             "Serves LLM chat in which one request has one answer, bit for bit.\n\n");
  for (const Command& command : kCommands) {
    fmt::print(stream, "  {:10}{}\n", command.name, command.summary);
  }
  fmt::print(stream, "\n'reprise COMMAND --help' lists a command's flags.\n");
}

void PrintUnknownCommand(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Command& command : kCommands) names.push_back(command.name);
  const auto closest = ClosestWord(name, names);
  fmt::print(stderr, "reprise: unknown command '{}'{}\nSee 'reprise --help'.\n",
             EscapeControls(name), closest ? fmt::format("; did you mean '{}'?", *closest) : "");
}

int Dispatch(Arguments arguments) {
  if (arguments.empty()) {
    PrintUsage(stderr);
    return 2;
  }
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") {
    PrintUsage(stdout);
    return 0;
  }
  if (name == "--version") {
    fmt::print("reprise {}\n", Version());
    return 0;
  }
  const Command* command = std::ranges::find(kCommands, name, &Command::name);
  if (command == std::end(kCommands)) {
    PrintUnknownCommand(name);
    return 2;
  }
  const Status status = command->run(arguments.subspan(1));
  if (std::fflush(stdout) != 0) {
    std::perror("reprise: cannot write the output");
    return command->failure;
  }
  if (status.ok()) return 0;
  // Behind the log's lines, and like them unable to keep `serve` from exiting.
  QueueLogLine(fmt::format("reprise {}: {}\n", name, EscapeControls(MessageOf(status))));
  return absl::IsDataLoss(status) ? 1 : command->failure;
}

}  // namespace
}  // namespace reprise::cli

int main(int argc, char** argv) {
  return reprise::cli::Dispatch(std::vector<std::string>(argv + 1, argv + argc));
}
