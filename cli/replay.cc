#include <algorithm>
#include <csignal>
#include <fstream>
#include <iterator>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "cli/child_process.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/base/file.h"
#include "common/flags/flag_set.h"
#include "common/text/utf8.h"
#include "worker/config/options.h"

namespace reprise::cli {
namespace {

// Each line is a receipt, but for one that is spread over several, as `jq .` prints it.
class ReceiptFile {
 public:
  explicit ReceiptFile(const std::string& path)
      : in_(path == "-" ? "/dev/stdin" : path, std::ios::binary) {}

  bool is_open() const { return in_.is_open(); }
  bool failed() const { return in_.bad(); }
  int first_line() const { return first_line_; }  // Of the last receipt.

  std::optional<std::string> Next() {
    std::string receipt;
    while (receipt.empty()) {
      if (!ReadLine(receipt)) return std::nullopt;
    }
    first_line_ = lines_;
    if (receipt != "{") return receipt;
    for (std::string line; line != "}" && ReadLine(line);) receipt += line;
    return receipt;
  }

 private:
  bool ReadLine(std::string& line) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    if (!std::getline(in_, line)) return false;
    ++lines_;
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    absl::StripTrailingAsciiWhitespace(&line);
    return true;
  }

  std::ifstream in_;
  int lines_ = 0;
  int first_line_ = 0;
};

StatusOr<v1::ReplayResponse> CheckOne(const Client& client, std::string receipt) {
  if (ValidUtf8Prefix(receipt) < receipt.size()) return InvalidArgument("it is not UTF-8");
  return client.Replay(std::move(receipt));
}

Status CheckAll(const ConnectionOptions& connection, ReceiptFile& file, const std::string& path) {
  ASSIGN_OR_RETURN(const auto client, Client::Connect(connection));
  RETURN_IF_ERROR(client->ListModels().status());
  int held = 0;
  int different = 0;
  int unchecked = 0;
  while (std::optional<std::string> receipt = file.Next()) {
    const StatusOr<v1::ReplayResponse> verdict = CheckOne(*client, *std::move(receipt));
    if (verdict.ok() && verdict->holds()) {
      ++held;
      continue;
    }
    ++(verdict.ok() ? different : unchecked);
    Show(fmt::format(
        "line {} {}: {}\n", file.first_line(),
        verdict.ok() ? Styled(Style::kRed, "differs") : Styled(Style::kYellow, "cannot be checked"),
        EscapeControls(verdict.ok() ? verdict->difference() : MessageOf(verdict.status()))));
  }
  const std::string tally = fmt::format("receipts: {} held, {} differed, {} could not be checked",
                                        held, different, unchecked);
  if (different > 0) return DataLoss("{}", tally);
  if (file.failed()) return FileError("read", path);
  if (unchecked > 0) return FailedPrecondition("{}", tally);
  if (held == 0) return InvalidArgument("{} has no receipt", path);
  Show(Styled(Style::kGreen, fmt::format("✓ Every receipt holds: {} checked.", held)) + "\n");
  return OkStatus();
}

Status CheckOnOwnService(const FlagSet& worker_flags, ReceiptFile& file, const std::string& path) {
  CommandLine serve = {
      "reprise",
      {"serve", "--grpc-port=0", "--http-port=0", "--log-level=warning", "--log-format=text"}};
  std::ranges::copy(worker_flags.GivenArguments(), std::back_inserter(serve.arguments));
  ASSIGN_OR_RETURN(const auto service, ChildProcess::Start(std::move(serve)));
  const std::optional<ReadyReport> ports = service->AwaitReady();
  Status status =
      ports ? CheckAll({.address = fmt::format("127.0.0.1:{}", ports->grpc_port)}, file, path)
            : Unavailable("the model did not start");
  if (ports) service->Signal(SIGTERM);
  service->Reap(/*wait=*/true);
  return status;
}

}  // namespace

Status RunReplay(Arguments arguments) {
  WorkerOptions worker;
  FlagSet worker_flags("reprise-worker", "");
  AddWorkerFlags(worker_flags, &worker);

  std::string path;
  ConnectionOptions connection;
  FlagSet flags(
      "reprise replay",
      "Checks each receipt in a file by one prefill of its prompt and reply: on a running\n"
      "service, or with --model on one of its own. Exits with 0 if all hold, with 1 if one\n"
      "differs, and otherwise with 2.");
  flags.AddPositional("FILE", &path, "Receipts as JSON lines, or - for standard input");
  AddConnectionFlags(flags, &connection);
  flags.Include(worker_flags);
  flags.ParseOrExit(arguments);
  const bool has_model = !worker.model.source.empty();
  if (has_model && flags.WasGiven("address")) {
    flags.ExitWithUsageError("give --model or --address, not both");
  }
  for (const std::string& given : worker_flags.GivenArguments()) {
    if (!has_model && !given.starts_with("--log-"))
      flags.ExitWithUsageError(given + " needs --model");
  }

  ReceiptFile file(path);
  if (!file.is_open()) return FileError("read", path);
  return has_model ? CheckOnOwnService(worker_flags, file, path) : CheckAll(connection, file, path);
}

}  // namespace reprise::cli
