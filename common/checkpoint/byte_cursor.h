#pragma once

#include <cstdint>
#include <string_view>

namespace reprise {

// Takes fields from the front of some bytes, which must outlive it. A field that runs past their
// end is empty or 0, so a record can be read whole and then checked once.
class ByteCursor {
 public:
  explicit ByteCursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) {
      overran_ = true;
      return rest_ = {};
    }
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  // Unsigned and little-endian, of at most eight bytes.
  uint64_t Number(int size) {
    uint64_t number = 0;
    Take(size).copy(reinterpret_cast<char*>(&number), sizeof number);
    return number;
  }

  // Up to the next newline, which is dropped.
  std::string_view Line() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }

  bool empty() const { return rest_.empty(); }
  bool overran() const { return overran_; }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

}  // namespace reprise
