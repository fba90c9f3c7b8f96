// What the commands print with. Colour is used only on a terminal, and never under NO_COLOR.
// Names and errors that come from a service or a file go through EscapeControls first.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/base/escape.h"

namespace reprise::cli {

// The values are ANSI's.
enum class Style { kBold = 1, kDim = 2, kRed = 31, kGreen = 32, kYellow = 33, kCyan = 36 };

std::string Styled(Style style, std::string_view text);

// Writes to standard output at once.
void Show(std::string_view text);

// Drops the control characters by which a model's text could command the terminal.
std::string Printable(std::string_view text);

std::string FormatCount(int64_t count);           // "12,345"
std::string FormatTime(absl::Duration duration);  // "4.2 ms", "180 ms", "12.5 s"
std::string ShortHash(std::string_view hex);

// Columns as wide as their widest cell. Cells may be styled.
class Table {
 public:
  // A heading that starts with '>' aligns its column to the right.
  explicit Table(const std::vector<std::string>& headings);

  void AddRow(std::vector<std::string> cells);
  std::string ToString() const;

 private:
  std::vector<bool> aligns_right_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace reprise::cli
