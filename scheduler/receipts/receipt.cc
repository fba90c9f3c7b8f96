#include "scheduler/receipts/receipt.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/base/fault.h"
#include "common/base/json_digits.h"
#include "common/base/json_fields.h"

namespace reprise {
namespace {

constexpr int kReceiptVersion = 1;
constexpr int kReceiptDepth = 4;
constexpr size_t kMostReceiptValues = size_t{1} << 21;
constexpr size_t kMostReceiptStopIds = 2048;  // A request's, and the model's own.

// In the order of ReplyStart.
constexpr std::array<std::string_view, 5> kStartNames = {
    "fresh", "reasoning_opened", "in_reasoning", "reasoning_closed", "in_answer"};

struct SamplingFloat {
  const char* name;
  float (v1::ResolvedSampling::*get)() const;
  void (v1::ResolvedSampling::*set)(float);
};
using Resolved = v1::ResolvedSampling;
constexpr SamplingFloat kSamplingFloats[] = {
    {"temperature", &Resolved::temperature, &Resolved::set_temperature},
    {"top_p", &Resolved::top_p, &Resolved::set_top_p},
    {"min_p", &Resolved::min_p, &Resolved::set_min_p},
    {"repetition_penalty", &Resolved::repetition_penalty, &Resolved::set_repetition_penalty},
    {"presence_penalty", &Resolved::presence_penalty, &Resolved::set_presence_penalty},
    {"frequency_penalty", &Resolved::frequency_penalty, &Resolved::set_frequency_penalty}};

// With the float's own digits, unless reading those as a double would round it to another.
double Widened(float value) {
  const double shortest = NearestDouble(fmt::format("{}", value));
  return static_cast<float>(shortest) == value ? shortest : value;
}

template <typename Items>
Json ListOf(const Items& items) {
  return Json::array_t(items.begin(), items.end());
}

Json TextOrNull(std::string_view text) { return text.empty() ? Json() : Json(text); }

Json WriteSampling(const v1::ResolvedSampling& sampling) {
  Json json = {{"seed", sampling.seed()},
               {"choice_index", sampling.choice_index()},
               {"top_k", sampling.top_k()}};
  for (const auto& [name, get, set] : kSamplingFloats) json[name] = Widened((sampling.*get)());
  Json& biases = json["logit_bias"] = Json::object();
  for (const auto& [id, bias] :
       std::map<TokenId, float>(sampling.logit_bias().begin(), sampling.logit_bias().end())) {
    biases[std::to_string(id)] = Widened(bias);
  }
  return json;
}

Json WriteBudget(const v1::ThinkingBudget& budget) {
  return {{"tokens", budget.tokens()},
          {"begin", budget.begin()},
          {"ends", ListOf(budget.ends())},
          {"closing", ListOf(budget.closing())}};
}

Json WriteReading(const ReplyReading& reading) {
  const auto [calls, reasoning] = reading.format;
  return {{"skip_special_tokens", reading.skip_special_tokens},
          {"continues_text", reading.continues_text},
          {"reasoning_mark", TextOrNull(reasoning != nullptr ? reasoning->open : "")},
          {"call_format", TextOrNull(calls != nullptr ? calls->name : "")},
          {"start", kStartNames[static_cast<int>(reading.start)]},
          {"keeps_space", reading.keeps_space}};
}

// Whether `value` is a T, with nothing lost but a float's rounding.
template <typename T>
bool Holds(const Json& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value.is_boolean();
  } else if constexpr (std::is_same_v<T, float>) {
    return value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max();
  } else if constexpr (std::is_integral_v<T>) {
    return value.is_number_unsigned() && std::in_range<T>(value.get<uint64_t>());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value.is_string();
  } else {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), Holds<typename T::value_type>);
  }
}

// One object of a receipt, which has exactly the members that are taken. The first fault is kept.
class ReceiptObject {
 public:
  ReceiptObject(const Json& object, std::string prefix, Status& fault)
      : object_(object), prefix_(std::move(prefix)), fault_(fault) {}
  ReceiptObject(const ReceiptObject&) = delete;
  ReceiptObject& operator=(const ReceiptObject&) = delete;
  ~ReceiptObject() {
    for (auto member = object_.begin(); fault_.ok() && member != object_.end(); ++member) {
      if (std::ranges::count(taken_, member.key()) > 0) continue;
      const Json name = prefix_ + member.key();
      fault_ = InvalidArgument("the member {} is unknown", Excerpt(&name));
    }
  }

  template <typename T>
  T Get(std::string_view name) {
    const Json* value = Take(name);
    if (value != nullptr && Holds<T>(*value)) return value->get<T>();
    Reject(name, std::is_same_v<T, bool>                   ? "true or false"
                 : std::is_same_v<T, float>                ? "a number"
                 : std::is_integral_v<T>                   ? "a whole number in range"
                 : std::is_same_v<T, std::string>          ? "a string"
                 : std::is_same_v<T, std::vector<TokenId>> ? "a list of token ids"
                                                           : "a list of strings");
    return {};
  }

  ReceiptObject Object(std::string_view name) {
    static const Json kEmpty = Json::object();
    const Json* value = Take(name);
    const bool is_object = value != nullptr && value->is_object();
    if (!is_object) Reject(name, "an object");
    return {is_object ? *value : kEmpty, fmt::format("{}{}.", prefix_, name), fault_};
  }

  bool IsNull(std::string_view name) { return Take(name) == nullptr && object_.contains(name); }
  void Reject(std::string_view name, std::string_view expected) {
    fault_.Update(BadMember(prefix_ + std::string(name), Member(object_, name), expected));
  }
  // Null if it is null or missing.
  const Json* Take(std::string_view name) {
    taken_.push_back(name);
    return Member(object_, name);
  }

 private:
  const Json& object_;
  const std::string prefix_;
  Status& fault_;
  std::vector<std::string_view> taken_;
};

using Ids = std::vector<TokenId>;
using Strings = std::vector<std::string>;

template <typename Items, typename Field>
void Fill(Field* field, const Items& items) {
  field->Assign(items.begin(), items.end());
}

bool ReadBiases(const Json* biases, v1::ResolvedSampling& sampling) {
  if (biases == nullptr || !biases->is_object()) return false;
  for (const auto& [name, bias] : biases->get_ref<const Json::object_t&>()) {
    TokenId id = 0;
    if (!absl::SimpleAtoi(name, &id) || name != std::to_string(id) || !Holds<float>(bias))
      return false;
    (*sampling.mutable_logit_bias())[id] = bias.get<float>();
  }
  return true;
}

void ReadSampling(ReceiptObject json, v1::ResolvedSampling& sampling) {
  sampling.set_seed(json.Get<uint64_t>("seed"));
  sampling.set_choice_index(json.Get<uint32_t>("choice_index"));
  sampling.set_top_k(json.Get<int>("top_k"));
  for (const auto& [name, get, set] : kSamplingFloats) (sampling.*set)(json.Get<float>(name));
  if (!ReadBiases(json.Take("logit_bias"), sampling)) {
    json.Reject("logit_bias", "an object of token ids and numbers");
  }
}

void ReadRequest(ReceiptObject& json, v1::WorkerGenerateRequest& request) {
  Fill(request.mutable_prompt(), json.Get<Ids>("prompt_token_ids"));
  ReadSampling(json.Object("sampling"), *request.mutable_sampling());
  request.set_max_tokens(json.Get<int>("max_tokens"));
  if (request.max_tokens() == 0) json.Reject("max_tokens", "at least 1");
  request.set_min_tokens(json.Get<int>("min_tokens"));
  Fill(request.mutable_stop_token_ids(), json.Get<Ids>("stop_token_ids"));
  if (std::cmp_greater(request.stop_token_ids_size(), kMostReceiptStopIds)) {
    json.Reject("stop_token_ids", fmt::format("at most {} ids", kMostReceiptStopIds));
  }
  if (!json.IsNull("grammar")) request.set_grammar(json.Get<std::string>("grammar"));
  if (json.IsNull("thinking_budget")) return;
  ReceiptObject budget = json.Object("thinking_budget");
  v1::ThinkingBudget& out = *request.mutable_thinking_budget();
  out.set_tokens(budget.Get<int>("tokens"));
  out.set_begin(budget.Get<std::string>("begin"));
  Fill(out.mutable_ends(), budget.Get<Strings>("ends"));
  Fill(out.mutable_closing(), budget.Get<Ids>("closing"));
}

void ReadReading(ReceiptObject json, ReplyReading& reading) {
  reading.skip_special_tokens = json.Get<bool>("skip_special_tokens");
  reading.continues_text = json.Get<bool>("continues_text");
  reading.keeps_space = json.Get<bool>("keeps_space");
  if (!json.IsNull("reasoning_mark")) {
    const auto mark = json.Get<std::string>("reasoning_mark");
    const ReasoningFormat* marks = reading.format.reasoning = ReasoningFormatIn(mark);
    if (marks == nullptr || marks->open != mark)
      json.Reject("reasoning_mark", "a mark that opens reasoning");
  }
  if (!json.IsNull("call_format")) {
    reading.format.calls =
        ReplyFormatNamed(json.Get<std::string>("call_format")).value_or(ReplyFormat()).calls;
    if (reading.format.calls == nullptr) json.Reject("call_format", "a format of tool calls");
  }
  const auto* const start = std::ranges::find(kStartNames, json.Get<std::string>("start"));
  if (start == kStartNames.end()) return json.Reject("start", "a place where a reply can start");
  reading.start = static_cast<ReplyStart>(start - kStartNames.begin());
}

void ReadMembers(ReceiptObject json, Receipt& receipt) {
  if (json.Get<int>("version") != kReceiptVersion) {
    json.Reject("version", fmt::format("{} for this release", kReceiptVersion));
  }
  receipt.request_id = json.Get<std::string>("request_id");
  receipt.model = json.Get<std::string>("model");
  receipt.fingerprint = json.Get<std::string>("fingerprint");
  if (receipt.fingerprint.empty()) json.Reject("fingerprint", "a fingerprint");
  if (!json.IsNull("adapter")) {
    ReceiptObject adapter = json.Object("adapter");
    if (adapter.Get<std::string>("name") != receipt.model)
      adapter.Reject("name", "the same as model");
    receipt.adapter_hash = adapter.Get<std::string>("hash");
    if (receipt.adapter_hash.empty()) adapter.Reject("hash", "a hash");
  }
  ReadRequest(json, receipt.request);
  receipt.reading.stop = json.Get<Strings>("stop");
  ReadReading(json.Object("reading"), receipt.reading);
  receipt.reply = {.ids = json.Get<Ids>("token_ids"),
                   .lookahead = json.Get<Ids>("lookahead_ids"),
                   .reasoning = json.Get<std::string>("reasoning"),
                   .text = json.Get<std::string>("text"),
                   .finish_reason = json.Get<std::string>("finish_reason"),
                   .digest = json.Get<std::string>("digest")};
  if (receipt.reply.ids.empty()) json.Reject("token_ids", "at least one id");
}

}  // namespace

std::string WriteReceipt(const Receipt& receipt) {
  const v1::WorkerGenerateRequest& request = receipt.request;
  const Json adapter = {{"name", receipt.model}, {"hash", receipt.adapter_hash}};
  Json json;
  json["version"] = kReceiptVersion;
  json["request_id"] = receipt.request_id;
  json["model"] = receipt.model;
  json["fingerprint"] = receipt.fingerprint;
  json["adapter"] = receipt.adapter_hash.empty() ? Json() : adapter;
  json["prompt_token_ids"] = ListOf(request.prompt());
  json["sampling"] = WriteSampling(request.sampling());
  json["max_tokens"] = request.max_tokens();
  json["min_tokens"] = request.min_tokens();
  json["stop_token_ids"] = ListOf(request.stop_token_ids());
  json["stop"] = receipt.reading.stop;
  json["grammar"] = TextOrNull(request.grammar());
  json["thinking_budget"] =
      request.has_thinking_budget() ? WriteBudget(request.thinking_budget()) : Json();
  json["reading"] = WriteReading(receipt.reading);
  json["token_ids"] = receipt.reply.ids;
  json["lookahead_ids"] = receipt.reply.lookahead;
  json["reasoning"] = receipt.reply.reasoning;
  json["text"] = receipt.reply.text;
  json["finish_reason"] = receipt.reply.finish_reason;
  json["digest"] = receipt.reply.digest;
  return DumpJson(json);
}

StatusOr<Receipt> ReadReceipt(std::string_view text) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(text, kReceiptDepth, kMostReceiptValues));
  if (!json.is_object()) return InvalidArgument("a receipt is a JSON object");
  Receipt receipt;
  Status fault;
  ReadMembers({json, "", fault}, receipt);
  RETURN_IF_ERROR(fault);
  return receipt;
}

}  // namespace reprise
