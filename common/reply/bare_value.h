#pragma once

#include <cstdint>
#include <string>

#include "common/reply/json_reader.h"
#include "common/reply/value_types.h"

namespace reprise {

// Turns an argument into JSON, in a format that writes a string as it is and any other value as
// JSON. There, only the schema can tell 2 from "2". Text that is no JSON is a string, whatever the
// schema says. A long value is written as it comes, once its type is clear.
class BareValue {
 public:
  BareValue(ValueTypes allowed, bool has_python_words);

  // Both append to `out`, and return false if what began as JSON has turned out not to be.
  bool Add(char c, std::string& out);
  bool Finish(std::string& out);

 private:
  enum class Kind : uint8_t { kUnknown, kString, kJson };

  void Decide(std::string& out);
  void BeginString(std::string& out);
  // Reads what it can of `text_`.
  bool ReadJson(bool is_last, std::string& out);
  bool MustBeString(ValueTypes as_json) const;

  ValueTypes allowed_;
  JsonDialect dialect_;
  Kind kind_ = Kind::kUnknown;
  std::string text_;  // Not yet written.
  JsonReader reader_;
  bool is_json_whole_ = false;
};

}  // namespace reprise
