#include "common/base/escape.h"

#include <fmt/core.h>
#include <utf8proc.h>

namespace reprise {
namespace {

bool IsControl(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const bool sets_direction =
      (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP || sets_direction;
}

std::string Spelling(int32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : fmt::format("\\u{:04x}", code);
}

}  // namespace

std::string EscapeControls(std::string_view text) {
  std::string escaped;
  escaped.reserve(text.size());
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    int32_t code = 0;
    const utf8proc_ssize_t size = utf8proc_iterate(bytes, std::ssize(text), &code);
    if (size < 0) {
      escaped += fmt::format("\\x{:02x}", bytes[0]);
    } else if (IsControl(code)) {
      escaped += Spelling(code);
    } else {
      escaped += text.substr(0, size);
    }
    text.remove_prefix(size < 0 ? 1 : size);
  }
  return escaped;
}

}  // namespace reprise
