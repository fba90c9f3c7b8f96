// The input is a template. It renders the same twice, as whole characters and within its limits,
// and never passes off the request's text as its own.
#include <nlohmann/json.hpp>

#include "common/jinja/template.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

using jinja::Origin;
using jinja::Text;

constexpr jinja::Limits kLimits = {.max_steps = 5000, .max_output_bytes = 4096, .max_depth = 200};
constexpr absl::CivilDay kToday(2031, 2, 3);

// A template without this character or an escape can have it only from the request.
constexpr std::string_view kMark = "☃";
constexpr std::string_view kVariables = R"({
  "s": " Hé☃ %s{} <b>\n☃ß ", "n": [3, 1.5, -2, 18446744073709551615, null, true],
  "d": {"a": "☃", "☃": [{"b": "'☃\""}]},
  "messages": [{"role": "user", "content": "☃ Hi"}, {"role": "assistant", "content": ""}]
})";

void CheckOrigins(const Text& text, bool template_has_mark) {
  std::string joined;
  text.ForEachRun([&](std::string_view run, Origin origin) {
    joined += run;
    REPRISE_CHECK(IsUtf8(run));
    if (origin == Origin::kRequest || template_has_mark) return;
    REPRISE_CHECK(run.find(kMark) == std::string_view::npos);
  });
  REPRISE_CHECK(joined == text.view());
}

}  // namespace

void Fuzz(std::string_view input) {
  if (!IsUtf8(input)) return;  // ChatTemplate refuses it before the interpreter sees it.
  const StatusOr<jinja::Template> parsed = jinja::Template::Parse(input);
  if (IsRefusal(parsed.status())) return;

  static const Json json = *ParseJson(kVariables);
  const jinja::Value variables = jinja::FromJson(json, Origin::kRequest);
  const StatusOr<Text> text = parsed->Render(variables.dict(), kToday, kLimits);
  if (IsRefusal(text.status())) return;
  REPRISE_CHECK(text->size() <= kLimits.max_output_bytes);
  CheckOrigins(*text, input.find(kMark) != std::string_view::npos ||
                          input.find('\\') != std::string_view::npos);

  // With room to spare: the first rendering may have used up the slack of a variable's buffer.
  const StatusOr<Text> again = parsed->Render(variables.dict(), kToday);
  REPRISE_CHECK(again.ok() && again->view() == text->view());
}

}  // namespace reprise
