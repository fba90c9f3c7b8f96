// A Jinja interpreter that renders as transformers does: Jinja2's immutable sandbox with
// `trim_blocks`, `lstrip_blocks` and loop controls, and transformers' own `tojson`,
// `raise_exception`, `strftime_now` and `generation`. docs/reference/prompts.md lists the features.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "absl/time/civil_time.h"
#include "common/base/json.h"
#include "common/base/status.h"
#include "common/jinja/limits.h"
#include "common/jinja/text.h"
#include "common/jinja/value.h"

namespace reprise::jinja {

namespace ast {
struct Program;
}  // namespace ast

// Immutable, cheap to copy and thread-safe. Every error is INVALID_ARGUMENT and names its line.
class Template {
 public:
  // Refuses bad syntax, and any tag, filter or test that is not supported.
  static StatusOr<Template> Parse(std::string_view source);

  // The result borrows nothing. `strftime_now` sees the midnight that starts `today`, and a
  // call of it sets `*has_read_today`.
  StatusOr<Text> Render(const Dict& variables, absl::CivilDay today, const Limits& limits = {},
                        bool* has_read_today = nullptr) const;

 private:
  explicit Template(std::shared_ptr<const ast::Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const ast::Program> program_;
};

// A variable made of parsed JSON, which may have numerals. Its strings, keys included, are copied
// and have `origin`.
Value FromJson(const Json& json, Origin origin);

}  // namespace reprise::jinja
