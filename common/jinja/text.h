// Strings that remember which of their bytes came from the request.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::jinja {

enum class Origin : uint8_t { kTemplate, kRequest };

// An immutable UTF-8 string in which every byte has an origin. Copies and slices share their
// bytes, which never move. A borrowed Text may be used by many threads; any other by one.
class Text {
 public:
  Text() = default;
  // `bytes` must outlive the result and everything made from it.
  static Text Borrow(std::string_view bytes, Origin origin = Origin::kTemplate);
  static Text Copy(std::string_view bytes, Origin origin = Origin::kTemplate);

  std::string_view view() const { return view_; }
  size_t size() const { return view_.size(); }
  bool empty() const { return view_.empty(); }

  // `part` must lie within view().
  Text Slice(std::string_view part) const;
  Text Slice(size_t begin, size_t end) const { return Slice(view_.substr(begin, end - begin)); }

  // Takes amortised time in the size of `right` alone when `left` is the result of the last
  // concatenation on it, so that a template which accumulates its output stays linear.
  friend Text operator+(const Text& left, const Text& right);

  // Calls `visit(std::string_view, Origin)` on each stretch of one origin, in order.
  template <typename Visit>
  void ForEachRun(Visit visit) const;

  // Whether Jinja would call this Markup, as it does what `safe` and `escape` return.
  bool is_markup() const { return is_markup_; }
  Text AsMarkup(bool is_markup = true) const;

 private:
  friend class TextBuilder;

  struct Range {
    size_t begin;
    size_t end;
  };
  struct Buffer {
    void Append(std::string_view more, Origin origin);
    void Append(const Text& text);

    std::string bytes;
    std::vector<Range> from_request;  // Ascending, and no two touch.
  };

  explicit Text(std::shared_ptr<Buffer> buffer);

  std::shared_ptr<Buffer> buffer_;  // Null if the bytes are borrowed.
  std::string_view view_;
  Origin borrowed_origin_ = Origin::kTemplate;
  bool is_markup_ = false;
};

class TextBuilder {
 public:
  void Append(std::string_view bytes, Origin origin = Origin::kTemplate) {
    buffer_.Append(bytes, origin);
  }
  void Append(const Text& text) { buffer_.Append(text); }

  Text Build() &&;

 private:
  Text::Buffer buffer_;
};

template <typename Visit>
void Text::ForEachRun(Visit visit) const {
  if (empty()) return;
  if (buffer_ == nullptr) {
    visit(view_, borrowed_origin_);
    return;
  }
  const char* const base = buffer_->bytes.data();
  size_t position = view_.data() - base;
  const size_t end = position + size();
  const auto visit_up_to = [&](size_t limit, Origin origin) {
    limit = std::min(limit, end);
    if (limit <= position) return;
    visit(std::string_view(base + position, limit - position), origin);
    position = limit;
  };
  // By index, because `visit` may append to this very buffer.
  const std::vector<Range>& ranges = buffer_->from_request;
  size_t i = std::ranges::upper_bound(ranges, position, {}, &Range::end) - ranges.begin();
  for (; i < ranges.size() && position < end; ++i) {
    visit_up_to(ranges[i].begin, Origin::kTemplate);
    visit_up_to(ranges[i].end, Origin::kRequest);
  }
  visit_up_to(end, Origin::kTemplate);
}

}  // namespace reprise::jinja
