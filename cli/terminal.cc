#include "cli/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "common/text/utf8.h"

namespace reprise::cli {
namespace {

constexpr char kEscape = '\x1B';

bool UsesColour() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string_view(value == nullptr ? "" : value);
  };
  return isatty(STDOUT_FILENO) != 0 && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
}

size_t VisibleWidth(std::string_view text) {
  size_t width = 0;
  bool in_escape = false;
  for (const char byte : text) {
    if (byte == kEscape) in_escape = true;
    if (!in_escape && (byte & 0xC0) != 0x80) ++width;
    if (byte == 'm') in_escape = false;
  }
  return width;
}

}  // namespace

std::string Styled(Style style, std::string_view text) {
  static const bool uses_colour = UsesColour();
  if (!uses_colour || text.empty()) return std::string(text);
  return fmt::format("{0}[{1}m{2}{0}[0m", kEscape, static_cast<int>(style), text);
}

void Show(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

std::string Printable(std::string_view text) {
  std::string printable;
  for (size_t at = 0; at < text.size();) {
    const auto [c, size] = CharacterAt(text, at);
    const bool is_control = c < 0x20 || (c >= 0x7F && c < 0xA0);
    if (!is_control || c == '\n' || c == '\t') printable += text.substr(at, size);
    at += size;
  }
  return printable;
}

std::string FormatCount(int64_t count) {
  if (count < 1000) return std::to_string(count);
  return fmt::format("{},{:03}", FormatCount(count / 1000), count % 1000);
}

std::string FormatTime(absl::Duration duration) {
  const double ms = absl::ToDoubleMilliseconds(duration);
  if (ms >= 10'000) return fmt::format("{:.1f} s", ms / 1000);
  return fmt::format("{:.{}f} ms", ms, ms < 100 ? 1 : 0);
}

std::string ShortHash(std::string_view hex) { return EscapeControls(hex.substr(0, 16)); }

Table::Table(const std::vector<std::string>& headings) : rows_(1) {
  for (const std::string_view heading : headings) {
    aligns_right_.push_back(heading.starts_with('>'));
    rows_[0].push_back(Styled(Style::kDim, heading.substr(aligns_right_.back() ? 1 : 0)));
  }
}

void Table::AddRow(std::vector<std::string> cells) {
  cells.resize(aligns_right_.size());
  rows_.push_back(std::move(cells));
}

std::string Table::ToString() const {
  std::vector<size_t> widths(aligns_right_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], VisibleWidth(row[i]));
  }
  std::string text;
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - VisibleWidth(row[i]), ' ');
      text += "  " + (aligns_right_[i] ? padding + row[i] : row[i] + padding);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace reprise::cli
