#include "cli/reply_printer.h"

#include <utility>

#include "absl/strings/str_replace.h"
#include "cli/terminal.h"

namespace reprise::cli {

void ReplyPrinter::Print(const v1::Delta& delta) {
  in_reasoning_ |= !delta.reasoning().empty();
  const bool leaves_reasoning = !delta.text().empty() && std::exchange(in_reasoning_, false);
  Show(Styled(Style::kDim, Indented(delta.reasoning())) +
       Indented((leaves_reasoning ? "\n\n" : "") + delta.text()));
}

std::string ReplyPrinter::Indented(std::string_view text) const {
  return absl::StrReplaceAll(Printable(text), {{"\n", "\n" + indent_}});
}

}  // namespace reprise::cli
