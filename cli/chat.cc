#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <optional>

#include "absl/strings/ascii.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/line_reader.h"
#include "cli/reply_printer.h"
#include "cli/terminal.h"
#include "cli/unique_name.h"
#include "common/flags/flag_set.h"
#include "common/text/utf8.h"

namespace reprise::cli {
namespace {

constexpr std::string_view kChatHelp =
    "/check repeats the last turn without the cache, /new starts afresh, /quit leaves.\n"
    "Ctrl-C stops a reply.\n";

struct ChatOptions {
  std::string model;
  std::string system;
  std::string template_arguments;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<uint64_t> seed;
};

std::atomic<bool> interrupted = false;

// While this lives, the first Ctrl-C sets `interrupted` instead of ending the program.
class InterruptScope {
 public:
  InterruptScope() {
    interrupted = false;
    struct sigaction action = {};
    action.sa_handler = [](int) { interrupted = true; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(SIGINT, &action, &previous_);
  }
  ~InterruptScope() { sigaction(SIGINT, &previous_, nullptr); }

 private:
  struct sigaction previous_ = {};
};

std::string DescribeTurn(const Reply& reply) {
  std::string line = fmt::format(
      "{} of {} prompt tokens cached · first token {}", FormatCount(reply.finish.cached_tokens()),
      FormatCount(reply.finish.prompt_tokens()), FormatTime(reply.first_token()));
  if (reply.tokens.size() > 1 && reply.arrivals.back() > reply.first_token()) {
    const double seconds = absl::ToDoubleSeconds(reply.arrivals.back() - reply.first_token());
    line += fmt::format(" · {:.0f} tokens/s", (reply.tokens.size() - 1) / seconds);
  }
  if (reply.finish.reason() == "length") line += " · cut at the length limit";
  return line + fmt::format(" · digest {}", ShortHash(reply.finish.digest()));
}

class ChatSession {
 public:
  ChatSession(const Client& client, ChatOptions options)
      : client_(client), options_(std::move(options)) {
    StartAfresh();
  }

  Status Handle(std::string_view line) {
    if (line == "/check") return CheckLastTurn();
    if (line == "/new") {
      StartAfresh();
    } else if (line.starts_with('/') && line.find(' ') == std::string_view::npos) {
      Show(kChatHelp);
    } else if (!line.empty()) {
      return Say(line);
    }
    return OkStatus();
  }

 private:
  void StartAfresh() {
    last_turn_.reset();
    history_.Clear();
    history_.set_model(options_.model);
    history_.set_conversation_id(UniqueName("chat"));
    history_.mutable_chat()->set_template_arguments(options_.template_arguments);
    if (options_.max_tokens) history_.set_max_tokens(*options_.max_tokens);
    if (options_.temperature) history_.mutable_sampling()->set_temperature(*options_.temperature);
    if (options_.top_p) history_.mutable_sampling()->set_top_p(*options_.top_p);
    if (options_.seed) history_.mutable_sampling()->set_seed(*options_.seed);
    if (!options_.system.empty()) AddMessage(history_, "system", RepairUtf8(options_.system));
  }

  // A turn that fails or is stopped leaves the history as it was.
  Status Say(std::string_view message) {
    v1::GenerateRequest request = history_;
    AddMessage(request, "user", RepairUtf8(message));
    ReplyPrinter printer;
    const InterruptScope scope;
    StatusOr<Reply> reply = client_.Generate(request, [&](const v1::Delta& delta) {
      printer.Print(delta);
      return !interrupted;
    });
    Show("\n");
    if (!reply.ok())
      return interrupted ? Cancelled("stopped; the turn is dropped") : reply.status();
    Show(Styled(Style::kDim, DescribeTurn(*reply)) + "\n");
    history_ = request;
    AddReply(history_, *reply);
    last_turn_.emplace(std::move(request), *std::move(reply));
    return OkStatus();
  }

  Status CheckLastTurn() const {
    if (!last_turn_) return FailedPrecondition("there is no turn to check yet");
    auto [request, reply] = *last_turn_;
    request.set_bypass_cache(true);
    request.set_fingerprint(reply.start.fingerprint());
    request.mutable_sampling()->set_seed(reply.start.seed());
    ASSIGN_OR_RETURN(const Reply cold, client_.Generate(request));
    Show(Styled(Style::kDim, DescribeTurn(cold)) + "\n");
    if (!cold.HasSameBits(reply)) return DataLoss("the answer without the cache differs");
    Show(Styled(Style::kGreen, "✓ The same answer, bit for bit.") + "\n");
    return OkStatus();
  }

  const Client& client_;
  const ChatOptions options_;
  v1::GenerateRequest history_;
  std::optional<std::pair<v1::GenerateRequest, Reply>> last_turn_;
};

std::optional<std::string> NextLine(bool interactive) {
  if (interactive) {
    Show("\n");
    if (isatty(STDOUT_FILENO) != 0) return ReadTypedLine("> ");
    Show("> ");
  }
  std::string line;
  return std::getline(std::cin, line) ? std::optional(line) : std::nullopt;
}

// At a terminal an error is shown and the chat goes on. In a pipe it ends the command.
Status Converse(ChatSession& session, bool interactive) {
  while (std::optional<std::string> next = NextLine(interactive)) {
    std::string& line = *next;
    if (line.starts_with("\uFEFF")) line.erase(0, 3);
    absl::StripTrailingAsciiWhitespace(&line);
    if (line == "/quit") return OkStatus();
    const Status status = session.Handle(line);
    if (!interactive) RETURN_IF_ERROR(status);
    if (!status.ok()) Show(Styled(Style::kRed, EscapeControls(MessageOf(status))) + "\n");
  }
  if (interactive) Show("\n");
  return OkStatus();
}

}  // namespace

Status RunChat(Arguments arguments) {
  ChatOptions options;
  ConnectionOptions connection;
  FlagSet flags("reprise chat", "Chats with a running service. Each line of input is one turn.");
  flags.AddText("model", &options.model, "Which model, where the service has several");
  flags.AddText("system", &options.system, "The system message");
  flags.Add("max-tokens", &options.max_tokens, "The longest reply");
  flags.Add("temperature", &options.temperature, "0 is greedy; by default the model's own");
  flags.Add("top-p", &options.top_p, "The nucleus to sample from; by default the model's own");
  flags.Add("seed", &options.seed, "With one, the same input gives the same chat");
  flags.AddText("template-arguments", &options.template_arguments,
                R"(JSON for the chat template, such as {"enable_thinking": false})");
  AddConnectionFlags(flags, &connection);
  flags.ParseOrExit(arguments);

  ASSIGN_OR_RETURN(const auto client, Client::Connect(connection));
  ASSIGN_OR_RETURN(const v1::ModelInfo model, client->FindModel(options.model));
  options.model = model.name();
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) {
    Show(fmt::format("Chatting with {}.\n{}", Styled(Style::kBold, EscapeControls(model.name())),
                     Styled(Style::kDim, kChatHelp)));
  }
  ChatSession session(*client, std::move(options));
  return Converse(session, interactive);
}

}  // namespace reprise::cli
