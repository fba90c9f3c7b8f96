// Times the rendering of a chat whose messages are 640 bytes, or about 160 tokens, each. So 200
// messages are a history of 32,000 tokens.
//   template_bench TEMPLATE_FILE...
#include <benchmark/benchmark.h>

#include <filesystem>
#include <memory>
#include <string>

#include "common/base/file.h"
#include "common/chat/chat_template.h"

namespace reprise {
namespace {

ChatRequest MakeChat(int64_t messages) {
  std::string content;
  while (content.size() < 640) content += "One question has just one reply.";
  ChatRequest chat;
  for (int64_t i = 0; i < messages; ++i) {
    chat.messages.push_back({.role = i % 2 == 0 ? "user" : "assistant", .content = content});
  }
  return chat;
}

void Render(benchmark::State& state, const std::shared_ptr<ChatTemplate>& chat_template) {
  const ChatRequest chat = MakeChat(state.range(0));
  while (state.KeepRunning()) REPRISE_CHECK(chat_template->Render(chat, absl::CivilDay()).ok());
}

Status Register(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string source, ReadFile(path));
  const ModelFiles files({{std::string(kChatTemplateFile), source},
                          {std::string(kTokenizerConfigFile), R"({"bos_token": "<s>"})"}});
  ASSIGN_OR_RETURN(const std::shared_ptr<ChatTemplate> loaded, ChatTemplate::Load(files));
  benchmark::RegisterBenchmark(path.stem().c_str(), Render, loaded)
      ->Arg(200)
      ->Arg(2000)
      ->Unit(benchmark::kMillisecond);
  return OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  for (int i = 1; i < argc; ++i) {
    if (const reprise::Status status = reprise::Register(argv[i]); !status.ok()) {
      fmt::print(stderr, "{}\n", reprise::MessageOf(status));
      return 1;
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}
