// What to tell someone who gives us a flag of `vllm serve`. docs/guides/from-vllm.md has the same.
#pragma once

#include <string_view>

namespace reprise {

struct VllmFlag {
  std::string_view theirs;  // With its dashes.
  std::string_view ours;    // Without them. Empty if there is none.
  std::string_view remark;  // How ours differs, or why none is needed. May be empty.
};

// Takes what vLLM does: underscores for dashes, "--no-" before a name and ".KEY" after it. Null if
// it is not known.
const VllmFlag* FindVllmFlag(std::string_view spelling);

}  // namespace reprise
