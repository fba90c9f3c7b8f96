#include "common/jinja/text.h"

#include <utility>

#include "common/jinja/sandbox.h"

namespace reprise::jinja {

void Text::Buffer::Append(std::string_view more, Origin origin) {
  const size_t begin = bytes.size();
  const size_t end = begin + more.size();
  Sandbox::CheckTextSize(end);
  Sandbox::SpendBytes(more.size() + sizeof(Range) * 2);
  bytes.append(more);
  if (origin == Origin::kTemplate || more.empty()) return;
  if (!from_request.empty() && from_request.back().end == begin) {
    from_request.back().end = end;
  } else {
    from_request.push_back({begin, end});
  }
}

void Text::Buffer::Append(const Text& text) {
  text.ForEachRun([this](std::string_view run, Origin origin) { Append(run, origin); });
}

Text::Text(std::shared_ptr<Buffer> buffer) : buffer_(std::move(buffer)), view_(buffer_->bytes) {
  Sandbox::SpendBytes(Sandbox::kAllocationOverhead);
}

Text Text::Borrow(std::string_view bytes, Origin origin) {
  Text text;
  text.view_ = bytes;
  text.borrowed_origin_ = origin;
  return text;
}

Text Text::Copy(std::string_view bytes, Origin origin) {
  TextBuilder builder;
  builder.Append(bytes, origin);
  return std::move(builder).Build();
}

Text Text::Slice(std::string_view part) const {
  Text slice = *this;
  slice.view_ = part;
  return slice;
}

Text Text::AsMarkup(bool is_markup) const {
  Text markup = *this;
  markup.is_markup_ = is_markup;
  return markup;
}

Text operator+(const Text& left, const Text& right) {
  const size_t size = left.size() + right.size();
  Sandbox::CheckTextSize(size);
  // Other views of a buffer cannot see bytes added past its end, so long as it does not move.
  Text::Buffer* const shared = left.buffer_.get();
  if (shared != nullptr &&
      left.view_.data() + left.size() == shared->bytes.data() + shared->bytes.size() &&
      shared->bytes.capacity() - shared->bytes.size() >= right.size()) {
    shared->Append(right);
    return left.Slice(std::string_view(shared->bytes).substr(shared->bytes.size() - size));
  }
  constexpr size_t kSpareBytes = 32;
  auto buffer = std::make_shared<Text::Buffer>();
  buffer->bytes.reserve(size + size / 2 + kSpareBytes);
  buffer->Append(left);
  buffer->Append(right);
  return Text(std::move(buffer));
}

Text TextBuilder::Build() && { return Text(std::make_shared<Text::Buffer>(std::move(buffer_))); }

}  // namespace reprise::jinja
