// What every fuzzer shares. A fuzzer defines Fuzz, and states its properties with REPRISE_CHECK.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"

namespace reprise {

void Fuzz(std::string_view input);

bool IsUtf8(std::string_view bytes);

// Whether `status` is an error. If so, checks that it has one of `codes` and a message in UTF-8.
bool IsRefusal(const Status& status, std::initializer_list<absl::StatusCode> codes = {
                                         absl::StatusCode::kInvalidArgument});

// What comes before and after the first line that is "---". Without one, all comes before.
std::pair<std::string_view, std::string_view> SplitAtRule(std::string_view input);

// Short pieces that add up to `bytes`, as a stream might bring them. The cuts follow from the bytes
// alone, and never fall inside a character of valid UTF-8.
std::vector<std::string_view> CutIntoPieces(std::string_view bytes);

}  // namespace reprise
