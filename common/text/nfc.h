#pragma once

#include <string>
#include <string_view>

namespace reprise {

// Unicode normalization form C of valid UTF-8, in O(n log n) time. Returns `text` itself where
// nothing in it can change, and otherwise a view of `storage`.
std::string_view NormalizeNfc(std::string_view text, std::string& storage);

}  // namespace reprise
