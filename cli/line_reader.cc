#include "cli/line_reader.h"

#include <editline/readline.h>

#include <clocale>
#include <cstdlib>
#include <memory>

namespace reprise::cli {

std::optional<std::string> ReadTypedLine(const char* prompt) {
  // Requests are UTF-8 whatever the user's locale, and in the default one libedit drops all but
  // ASCII.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  const std::unique_ptr<char, void (*)(void*)> line(readline(prompt), std::free);
  if (line == nullptr) return std::nullopt;
  if (*line != '\0') add_history(line.get());
  return line.get();
}

}  // namespace reprise::cli
