// What every dialect reads a request for a reply into, and the options that all of them have.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/api/shared/members.h"
#include "scheduler/config/options.h"

namespace reprise::api {

inline constexpr int kMostInt = std::numeric_limits<int32_t>::max();

// Parts of a field's path as the request path writes them, each with the dialect's own words for
// it. Where two parts begin at one place, the longer counts.
using Spellings = std::vector<std::pair<std::string, std::string>>;

size_t BytesOf(const Spellings& spellings);

struct Request {
  v1::GenerateRequest generate;           // Of the first choice.
  std::optional<int> default_max_tokens;  // Unlike one that is asked for, it yields to a quota.
  // If there are several prompts, these hold them and nothing else, and `generate` has none.
  std::vector<v1::GenerateRequest> prompts;
  int choices = 1;  // Of each prompt.
  bool stream = false;
  std::string routing_hint;
  Spellings spellings;
};

// An error of the request path, as the dialect's clients should read it.
Status Reword(const Status& error, const Spellings& spellings);

// Parses `text` within the limits on bodies, and has `read` take its members. The ranges of values
// are left to the request path, which checks them for every protocol.
Status ReadRequestBody(std::string_view text, const RequestLimits& limits, Members::Reader read);

// `model`, `fingerprint` and `template_date`, on which a prompt depends.
void ReadModel(Members& body, Request& request);

// Those, `stream`, sampling, and the options that Reprise and vLLM add to an API.
void ReadSharedOptions(Members& body, Request& request);

std::vector<int32_t> ReadTokenIds(Members& object, std::string_view name);

// Holds the reply to `schema`, which is JSON text, unless it has a constraint already. `field` is
// where the body asks for that.
void ConstrainToSchema(Members& body, const std::string& field, std::string schema,
                       Request& request);
inline constexpr char kAnyObject[] = R"({"type":"object"})";

}  // namespace reprise::api
