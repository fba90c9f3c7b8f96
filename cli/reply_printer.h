#pragma once

#include <string>
#include <string_view>

#include "reprise/v1/inference.pb.h"

namespace reprise::cli {

// Streams a reply to standard output, with any reasoning dimmed.
class ReplyPrinter {
 public:
  // Lines after the first start with `indent`.
  explicit ReplyPrinter(std::string_view indent = "") : indent_(indent) {}

  void Print(const v1::Delta& delta);

 private:
  std::string Indented(std::string_view text) const;

  std::string indent_;
  bool in_reasoning_ = false;
};

}  // namespace reprise::cli
