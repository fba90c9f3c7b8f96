#include <algorithm>
#include <cerrno>
#include <csignal>

#include "cli/child_process.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/reply_printer.h"
#include "cli/terminal.h"
#include "common/flags/flag_set.h"

namespace reprise::cli {
namespace {

// Long enough to fill a chunk of the cache.
constexpr std::string_view kDemoSystemMessage =
    "You are a friendly travel guide. You help people who are planning their first trip abroad and "
    "who know little about the places they will visit. Keep every answer short: one or two plain "
    "sentences are enough. Name real places, dishes and customs, and do not make lists. If you are "
    "not sure about something, say so instead of guessing. Do not give prices or opening hours, "
    "because they change often.";
constexpr std::string_view kDemoQuestions[] = {
    "What is the capital of Japan?",
    "Name one dish that I should try there.",
    "What is the highest mountain in that country?",
};

std::vector<std::string> DemoRow(std::string_view run, const Reply& reply) {
  return {std::string(run), EscapeControls(reply.finish.worker()),
          fmt::format("{} of {}", reply.finish.cached_tokens(), reply.finish.prompt_tokens()),
          FormatTime(reply.first_token()), ShortHash(reply.finish.digest())};
}

// Answers the chat's last message with the cache and again without, and adds the reply to it.
Status ShowDemoTurn(const Client& client, v1::GenerateRequest& chat) {
  Show(Styled(Style::kCyan, "Model  "));
  ReplyPrinter printer("       ");
  ASSIGN_OR_RETURN(const Reply warm, client.Generate(chat, [&](const v1::Delta& delta) {
    printer.Print(delta);
    return true;
  }));
  Show("\n\n");
  v1::GenerateRequest uncached = chat;
  uncached.set_bypass_cache(true);
  ASSIGN_OR_RETURN(const Reply cold, client.Generate(uncached));

  Table table({"", "worker", ">cached tokens", ">first token", "digest"});
  table.AddRow(DemoRow("warm", warm));
  table.AddRow(DemoRow("cold", cold));
  Show(table.ToString());
  if (!warm.HasSameBits(cold)) return DataLoss("the warm and the cold answer differ");
  const std::string remark =
      warm.finish.cached_tokens() == 0
          ? "Nothing was cached yet."
          : fmt::format("Cold, the first token took {:.1f}x as long.",
                        absl::FDivDuration(cold.first_token(), warm.first_token()));
  Show(fmt::format("  {} {}\n", Styled(Style::kGreen, "✓ The digests are equal."), remark));
  AddReply(chat, warm);
  return OkStatus();
}

Status HoldDemoConversation(int port) {
  ASSIGN_OR_RETURN(const auto client,
                   Client::Connect({.address = fmt::format("127.0.0.1:{}", port)}));
  ASSIGN_OR_RETURN(const v1::ListWorkersResponse fleet, client->ListWorkers());
  for (const v1::WorkerStatus& worker : fleet.workers()) {
    Show(fmt::format("  worker {} on {}\n", EscapeControls(worker.address()),
                     EscapeControls(worker.device())));
  }
  Show(
      "\nThe model plays a travel guide. Each turn runs twice: warm, on the prefix cache, and\n"
      "cold, from nothing. A digest is a hash of every logit behind a reply.\n");

  v1::GenerateRequest chat;
  chat.set_conversation_id("demo");
  chat.set_max_tokens(64);
  chat.mutable_sampling()->set_temperature(0);
  chat.mutable_chat()->set_template_arguments(R"({"enable_thinking": false})");
  AddMessage(chat, "system", kDemoSystemMessage);
  for (int turn = 1; const std::string_view question : kDemoQuestions) {
    Show(fmt::format("\n{}\n{}{}\n", Styled(Style::kBold, fmt::format("Turn {}", turn++)),
                     Styled(Style::kCyan, "You    "), question));
    AddMessage(chat, "user", question);
    RETURN_IF_ERROR(ShowDemoTurn(*client, chat));
  }
  return OkStatus();
}

}  // namespace

Status RunDemo(Arguments arguments) {
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  std::string device = "auto";
  FlagSet flags(
      "reprise demo",
      "Starts a scheduler and two workers on free ports, holds a three-turn conversation,\n"
      "and checks each answer against one computed without the cache.");
  flags.Add("model", &model, "A checkpoint's folder, or its name on the Hugging Face hub");
  flags.Add("device", &device, "cpu, cuda, or auto: a GPU if there is one");
  flags.ParseOrExit(arguments);

  Show(fmt::format("Starting a scheduler and two workers for {}\n", Styled(Style::kBold, model)));
  CommandLine serve = {"reprise",
                       {"serve", "--model=" + model, "--device=" + device, "--workers=2", "--tp=1",
                        "--grpc-port=0", "--http-port=0", "--max-context=2048",
                        "--kv-cache-tokens=8192", "--log-level=warning", "--log-format=text"}};
  std::ranges::copy(flags.GivenArguments(), std::back_inserter(serve.arguments));
  ASSIGN_OR_RETURN(const auto service, ChildProcess::Start(std::move(serve)));
  const std::optional<ReadyReport> ports = service->AwaitReady();
  const Status status =
      ports ? HoldDemoConversation(ports->grpc_port) : Unavailable("the service did not start");
  if (ports) service->Signal(SIGTERM);
  service->Reap(/*wait=*/true);
  RETURN_IF_ERROR(status);

  Show(fmt::format("\n{}\nTo try it yourself:\n  {} serve --model {}\n  {} chat{}\n",
                   Styled(Style::kBold, "One request, one answer: cached or not, on any worker."),
                   program_invocation_name, model, program_invocation_name,
                   Styled(Style::kDim, "    # in another terminal")));
  return OkStatus();
}

}  // namespace reprise::cli
