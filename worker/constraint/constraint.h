// What a request asks of its reply's tokens. worker.proto defines each field.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/token.h"

namespace reprise {

struct ThinkingBudget {
  std::string begin;
  std::vector<std::string> ends;
  int tokens = 0;
  std::vector<TokenId> closing;
};

struct TokenRules {
  std::string grammar;
  int min_tokens = 0;
  std::optional<ThinkingBudget> thinking;

  bool empty() const { return grammar.empty() && min_tokens == 0 && !thinking; }
};

}  // namespace reprise
