// Lets Python tests compare renderings with Jinja2's and transformers'. Each line of input is a
// JSON object, and is answered by one line, {"text": ...} or {"error": ...}:
//   {"template": source, "variables": {...}}        renders a bare template.
//   {"files": {name: text}, "body": {...}}          renders a chat-completions body.
// Templates see the date 2031-02-03.
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "common/base/json_digits.h"
#include "common/chat/chat_template.h"
#include "common/chat/openai_prompt.h"
#include "common/jinja/template.h"

namespace reprise {
namespace {

constexpr absl::CivilDay kToday(2031, 2, 3);

StatusOr<std::string> RenderBare(const Json& job) {
  ASSIGN_OR_RETURN(const auto parsed, jinja::Template::Parse(job["template"].get<std::string>()));
  const jinja::Value variables = jinja::FromJson(job["variables"], jinja::Origin::kRequest);
  ASSIGN_OR_RETURN(const jinja::Text text, parsed.Render(variables.dict(), kToday));
  return std::string(text.view());
}

StatusOr<std::string> RenderChat(const Json& job) {
  const ModelFiles files(job["files"].get<ModelFiles::Contents>());
  ASSIGN_OR_RETURN(const auto chat_template, ChatTemplate::Load(files));
  ASSIGN_OR_RETURN(const ChatRequest chat, ReadOpenAiChat(job["body"]));
  ASSIGN_OR_RETURN(RenderedChat rendered, chat_template->Render(chat, kToday));
  return std::move(rendered.text);
}

StatusOr<std::string> Render(const std::string& line) {
  ASSIGN_OR_RETURN(const Json job, ParseJsonKeepingDigits(line, KeepDigits::kWhereLost));
  return job.contains("files") ? RenderChat(job) : RenderBare(job);
}

}  // namespace
}  // namespace reprise

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const auto text = reprise::Render(line);
    const reprise::Json answer = text.ok()
                                     ? reprise::Json{{"text", *text}}
                                     : reprise::Json{{"error", reprise::MessageOf(text.status())}};
    std::cout << reprise::DumpJson(answer) << '\n' << std::flush;
  }
}
