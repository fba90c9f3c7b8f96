// The template arguments that say whether a model thinks, and how hard.
#pragma once

#include <algorithm>
#include <string_view>

namespace reprise {

inline constexpr std::string_view kEffortVariable = "reasoning_effort";

// This effort also sets each of kThinkingSwitches to false.
inline constexpr std::string_view kNoEffort = "none";
inline constexpr std::string_view kThinkingSwitches[] = {"enable_thinking", "thinking"};

inline constexpr std::string_view kOpenAiEfforts[] = {kNoEffort, "minimal", "low", "medium",
                                                      "high",    "xhigh",   "max"};

inline bool IsOpenAiEffort(std::string_view effort) {
  return std::ranges::count(kOpenAiEfforts, effort) > 0;
}

}  // namespace reprise
