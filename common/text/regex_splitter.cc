#include "common/text/regex_splitter.h"

#include <oniguruma.h>

#include <array>
#include <string>
#include <utility>

#include "common/text/utf8.h"

namespace reprise {
namespace {

std::string DescribeOnigError(int code, OnigErrorInfo* info) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  const int size = onig_error_code_to_str(message.data(), code, info);
  return {message.begin(), message.begin() + size};
}

}  // namespace

StatusOr<RegexSplitter> RegexSplitter::Compile(std::string_view pattern) {
  static OnigEncoding encoding = ONIG_ENCODING_UTF8;
  static const int initialized = onig_initialize(&encoding, 1);
  REPRISE_CHECK(initialized == ONIG_NORMAL);

  const auto* begin = reinterpret_cast<const OnigUChar*>(pattern.data());
  OnigRegex regex = nullptr;
  OnigErrorInfo info{};
  const int code = onig_new(&regex, begin, begin + pattern.size(), ONIG_OPTION_NONE, encoding,
                            ONIG_SYNTAX_DEFAULT, &info);
  if (code != ONIG_NORMAL) {
    return InvalidArgument("the expression '{}' does not compile: {}", pattern,
                           DescribeOnigError(code, &info));
  }
  RegexSplitter splitter;
  splitter.regex_.reset(regex, onig_free);
  return splitter;
}

Status RegexSplitter::Split(std::string_view text, PieceVisitor visit) const {
  const std::shared_ptr<OnigRegion> match(onig_region_new(),
                                          [](OnigRegion* region) { onig_region_free(region, 1); });
  const auto* begin = reinterpret_cast<const OnigUChar*>(text.data());
  const auto* end = begin + text.size();
  size_t done = 0;
  const auto cut_at = [&](size_t at) {
    const std::string_view piece = text.substr(done, at - done);
    done = at;
    return piece.empty() ? OkStatus() : visit(piece);
  };
  for (size_t from = 0; from < text.size();) {
    const int code =
        onig_search(regex_.get(), begin, end, begin + from, end, match.get(), ONIG_OPTION_NONE);
    if (code == ONIG_MISMATCH) break;
    if (code < 0) {
      return InvalidArgument("the tokenizer's expression cannot split this text: {}",
                             DescribeOnigError(code, nullptr));
    }
    // `\K` can move a match's start back, and the search would then find it again for ever.
    if (std::cmp_less(match->beg[0], from) || match->end[0] < match->beg[0]) {
      return InvalidArgument("the tokenizer's expression matches backwards at byte {}", from);
    }
    RETURN_IF_ERROR(cut_at(match->beg[0]));
    RETURN_IF_ERROR(cut_at(match->end[0]));
    const bool is_empty = match->beg[0] == match->end[0] && done < text.size();
    from = done + (is_empty ? CharacterAt(text, done).size : 0);
  }
  return cut_at(text.size());
}

}  // namespace reprise
