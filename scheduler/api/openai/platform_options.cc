#include "scheduler/api/openai/platform_options.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/time/time.h"
#include "common/base/json_fields.h"
#include "scheduler/api/shared/chat_options.h"

namespace reprise::openai {
namespace {

using api::Members;

void ReadStops(Members& body, v1::GenerateRequest& request) {
  const Json* stops = body.Take("stop");
  if (stops == nullptr) return;
  for (const Json& stop : *stops) {  // A string iterates as itself.
    if (!stop.is_string() || stops->is_object()) {
      return body.Reject("stop", "a string or a list of strings");
    }
    request.add_stop(stop.get<std::string>());
  }
}

bool HasCacheBreakpoint(const Json& message) {
  const Json* parts = Member(message, "content");
  if (parts == nullptr) parts = Member(message, "output");
  return parts != nullptr && std::any_of(parts->begin(), parts->end(), [](const Json& part) {
           return Member(part, "prompt_cache_breakpoint") != nullptr;
         });
}

// It is a hint, since the cache keeps a prompt for as long as there is room.
void CheckLifetime(Members& options) {
  const Json* ttl = options.Take("ttl");
  absl::Duration lifetime;
  if (ttl == nullptr ||
      (ttl->is_string() && absl::ParseDuration(ttl->get<std::string>(), &lifetime) &&
       lifetime > absl::ZeroDuration())) {
    return;
  }
  options.Reject("ttl", R"(a length of time, such as "30m")");
}

void ReadCaching(Members& body, std::string_view history, api::Request& request) {
  request.routing_hint = body.String("prompt_cache_key").value_or("");
  // OpenAI has spelt it both ways.
  const std::string_view retention =
      body.Word("prompt_cache_retention", {"in_memory", "in-memory", "24h"});
  request.generate.set_prompt_cache_retention(
      std::string(retention == "in-memory" ? "in_memory" : retention));
  body.Object("prompt_cache_options", [&](Members& options) {
    CheckLifetime(options);
    if (options.Word("mode", {"implicit", "explicit"}) != "explicit") return;
    // With no breakpoint, this is OpenAI's way to keep a request out of the cache.
    const Json* items = Member(body.json(), history);
    if (items == nullptr || std::none_of(items->begin(), items->end(), HasCacheBreakpoint)) {
      request.generate.set_bypass_cache(true);
    }
  });
}

void ReadDetails(Members& object, std::string_view type, bool is_nested, Members::Reader read) {
  if (!is_nested) return read(object);
  object.Require({type});
  object.Object(type, read);
}

std::string ReadFunctionName(Members& choice, bool is_nested) {
  std::string name;
  ReadDetails(choice, "function", is_nested, [&](Members& function) {
    function.Require({"name"});
    name = function.String("name").value_or("");
  });
  return name;
}

void ReadAllowedTools(Members& allowed, bool is_nested, v1::Chat& chat) {
  allowed.Require({"mode"});
  api::ChooseTools(allowed.Word("mode", {"auto", "required"}), chat);
  allowed.Objects("tools", [&](Members& tool) {
    tool.Word("type", {"function"});
    chat.add_allowed_tools(ReadFunctionName(tool, is_nested));
  });
  if (chat.allowed_tools().empty()) allowed.Reject("tools", "a list of at least one tool");
}

}  // namespace

void ReadPlatformOptions(Members& body, std::string_view history, api::Request& request) {
  api::ReadSharedOptions(body, request);
  ReadStops(body, request.generate);
  ReadCaching(body, history, request);
  for (const std::string_view name : {"safety_identifier", "user"}) {
    if (const Json* user = body.Take(name)) {
      request.generate.set_user(user->is_string() ? user->get<std::string>() : Excerpt(user));
    }
  }
  body.Allow({"metadata", "service_tier", "store"});
}

void ReadToolChoice(Members& body, bool is_nested, v1::Chat& chat) {
  if (const Json* given = body.Take("tool_choice"); given == nullptr || !given->is_object()) {
    api::ChooseTools(body.Word("tool_choice", {"auto", "none", "required"}), chat);
  } else {
    body.Object("tool_choice", [&](Members& choice) {
      if (choice.Word("type", {"function", "allowed_tools"}) != "allowed_tools") {
        return api::ForceTool(ReadFunctionName(choice, is_nested), chat);
      }
      ReadDetails(choice, "allowed_tools", is_nested,
                  [&](Members& allowed) { ReadAllowedTools(allowed, is_nested, chat); });
    });
  }
  if (body.Boolean("parallel_tool_calls") == false && !chat.tools().empty()) {
    chat.set_parallel_tool_calls(false);
  }
}

void ReadFormat(Members& format, bool is_nested, api::Request& request) {
  format.Require({"type"});
  const std::string_view type = format.Word("type", {"text", "json_object", "json_schema"});
  if (type == "json_object") {
    api::ConstrainToSchema(format, format.path(), api::kAnyObject, request);
  }
  if (type != "json_schema") return;
  ReadDetails(format, type, is_nested, [&](Members& details) {
    // Only the schema counts, and it is enforced whether it is strict or not.
    details.String("name");
    details.String("description");
    details.Boolean("strict");
    details.Require({"schema"});
    api::ConstrainToSchema(details, details.PathOf("schema"),
                           details.ObjectText("schema").value_or(""), request);
  });
}

}  // namespace reprise::openai
