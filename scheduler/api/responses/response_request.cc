#include "scheduler/api/responses/response_request.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"
#include "common/chat/reasoning_effort.h"
#include "scheduler/api/openai/platform_options.h"
#include "scheduler/api/responses/input_items.h"
#include "scheduler/api/shared/chat_options.h"

namespace reprise::responses {
namespace {

using api::Members;

// It is repeated in the name of each of its functions.
constexpr size_t kMaxNamespaceBytes = 256;

// Each with its value when it is unset.
constexpr std::pair<std::string_view, std::string_view> kEchoed[] = {
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"prompt_cache_key", "null"},
    {"reasoning", "null"},
    {"temperature", "null"},
    {"text", R"({"format":{"type":"text"}})"},
    {"tool_choice", R"("auto")"},
    {"tools", "[]"},
    {"top_p", "null"},
    {"truncation", R"("disabled")"},
    {"user", "null"},
};

// A template knows no namespaces, so their functions join the others under longer names.
class ToolReader {
 public:
  explicit ToolReader(ResponseRequest& request) : request_(request) {}

  void Read(Members& tool) {
    tool.Require({"type"});
    if (tool.Word("type", {"function", "namespace"}) != "namespace") return Add(tool, "", "");
    const std::string space = tool.String("name").value_or("");
    if (space.empty() || space.size() > kMaxNamespaceBytes) {
      return tool.Reject("name", fmt::format("a name of up to {} bytes", kMaxNamespaceBytes));
    }
    std::string introduction = tool.String("description").value_or("");
    tool.Objects("tools", [&](Members& member) {
      member.Word("type", {"function"});
      Add(member, space, std::exchange(introduction, {}));
    });
  }

 private:
  void Add(Members& tool, const std::string& space, const std::string& introduction) {
    Json function = api::ReadFunction(tool, "parameters");
    tool.Allow({"output_schema"});  // It binds the client's function, and not the model.
    const std::string name = function["name"];
    const std::string qualified = QualifiedName(space, name);
    if (!names_.insert(qualified).second) {
      tool.Fail(BadField(tool.PathOf("name"), "makes a second tool of the same name"));
    }
    if (!space.empty()) {
      function["name"] = qualified;
      request_.shape.qualified[qualified] = {.space = space, .name = name};
    }
    if (!introduction.empty()) {
      function["description"] = introduction + "\n\n" + function.value("description", "");
    }
    api::AddTool(std::move(function), tool, request_);
  }

  ResponseRequest& request_;
  std::set<std::string> names_;
};

void ReadReasoningOptions(Members& body, api::Request& request) {
  Json arguments = Json::object();
  body.Object("reasoning", [&](Members& reasoning) {
    if (const auto effort = reasoning.String("effort")) {
      if (!IsOpenAiEffort(*effort)) {
        reasoning.Reject("effort", fmt::format("one of {}", fmt::join(kOpenAiEfforts, ", ")));
      }
      arguments[std::string(kEffortVariable)] = *effort;
      request.spellings.emplace_back(kEffortVariable, "reasoning.effort");
    }
    // The reasoning is returned whole, whatever summary is asked for.
    reasoning.Word("summary", {"auto", "concise", "detailed"});
    reasoning.Word("generate_summary", {"auto", "concise", "detailed"});
    reasoning.AllowOnly("context", R"("auto")");
    reasoning.AllowOnly("mode", R"("standard")");
  });
  api::ReadTemplateArguments(body, arguments, *request.generate.mutable_chat());
}

void ReadInclude(Members& body, ResponseShape& shape) {
  // These add to kinds of items that no response here has.
  constexpr std::string_view kOfOtherItems[] = {
      "code_interpreter_call.outputs",  "computer_call_output.output.image_url",
      "file_search_call.results",       "message.input_image.image_url",
      "web_search_call.action.sources", "web_search_call.results"};
  for (const std::string& wanted : body.Strings("include")) {
    if (wanted == "reasoning.encrypted_content") {
      shape.packs_reasoning = true;
    } else if (std::ranges::count(kOfOtherItems, wanted) == 0) {
      const Json given = wanted;
      return body.Fail(BadField("include", "has {}, which is not supported", Excerpt(&given)));
    }
  }
}

void RefuseStoredState(Members& body) {
  for (const std::string_view name : {"previous_response_id", "conversation"}) {
    if (body.Take(name) == nullptr) continue;
    body.Fail(BadField(name, "is set, but nothing is stored: send the whole history in input"));
  }
  body.AllowOnly("background", "false");
}

void ReadResponseBody(Members& body, ResponseRequest& request) {
  RefuseStoredState(body);
  ReadInput(body, request);
  openai::ReadPlatformOptions(body, "input", request);
  if (const auto tokens = body.Integer("max_output_tokens", 1, api::kMostInt)) {
    request.generate.set_max_tokens(*tokens);
  }
  request.spellings.emplace_back("max_tokens", "max_output_tokens");

  ToolReader tools(request);
  body.Objects("tools", [&](Members& tool) { tools.Read(tool); });
  openai::ReadToolChoice(body, /*is_nested=*/false, *request.generate.mutable_chat());
  request.spellings.emplace_back("allowed_tools", "tool_choice");
  body.Object("text", [&](Members& text) {
    text.Object("format",
                [&](Members& format) { openai::ReadFormat(format, /*is_nested=*/false, request); });
    text.AllowOnly("verbosity", R"("medium")");
  });
  ReadReasoningOptions(body, request);
  ReadInclude(body, request.shape);

  body.Object("stream_options", [](Members& options) {
    options.Boolean("include_obfuscation");  // Padding would change nothing that is read.
    options.Boolean("include_usage");        // Every stream does.
  });
  body.Allow({"client_metadata"});
  body.Integer("max_tool_calls", 0, api::kMostInt);  // It counts only built-in tools.
  body.AllowOnly("context_management", "[]");
  body.AllowOnly("top_logprobs", "0");
  body.AllowOnly("truncation", R"("disabled")");

  for (const auto& [name, unset] : kEchoed) {
    const Json* value = Member(body.json(), name);
    request.shape.echo.Add(name,
                           value != nullptr ? DumpJsonWithDigits(*value) : std::string(unset));
  }
}

}  // namespace

StatusOr<ResponseRequest> ReadResponseRequest(std::string_view body, const RequestLimits& limits) {
  ResponseRequest request;
  RETURN_IF_ERROR(api::ReadRequestBody(
      body, limits, [&](Members& members) { ReadResponseBody(members, request); }));
  return request;
}

}  // namespace reprise::responses
