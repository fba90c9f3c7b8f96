#pragma once

#include <optional>
#include <string>

namespace reprise::cli {

// Reads a line that the user types at a terminal, with editing and with the earlier lines of this
// run as its history. Nothing is saved, since the lines are prompts. Empty at the end of input.
std::optional<std::string> ReadTypedLine(const char* prompt);

}  // namespace reprise::cli
