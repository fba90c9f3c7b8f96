#pragma once

#include <string>
#include <string_view>

namespace reprise {

// `text` as it is safe to show: whatever could command a terminal, end a line or reorder one is
// spelled out as in JSON (\n, \u001b), so JSON stays JSON. A byte that is not UTF-8 becomes \xff.
std::string EscapeControls(std::string_view text);

}  // namespace reprise
