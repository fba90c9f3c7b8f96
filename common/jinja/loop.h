#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "common/jinja/object.h"
#include "common/jinja/value.h"

namespace reprise::jinja {

// One run of a `for` statement, which its body sees as `loop`.
class Loop final : public Object {
 public:
  using Filter = std::function<bool(const Value& item)>;
  using Recursion = std::function<Value(const Value& iterable)>;

  // Either function may be empty. As in Jinja, `filter` sees an item only once the loop needs it,
  // so that the body can change the outcome for later items.
  Loop(const Value& iterable, int depth, Filter filter, Recursion recursion);

  // Moves to the next item, or returns false if there is none.
  bool Advance();
  const Value& item() const { return ItemAt(index_); }

  std::string_view type_name() const override { return "LoopContext"; }
  std::optional<Value> Attribute(std::string_view name) override;
  bool is_callable() const override { return true; }
  Value Call(const Arguments& arguments) override;

 private:
  // Filters as far as it must to answer.
  bool Has(int64_t index);
  int64_t Count();
  const Value& ItemAt(int64_t index) const { return items_.list()[filter_ ? kept_[index] : index]; }

  Value Cycle(const Arguments& arguments) const;
  Value Changed(const Arguments& arguments);

  const Value items_;
  const int depth_;
  const Filter filter_;
  const Recursion recursion_;
  int64_t index_ = -1;
  int64_t filtered_ = 0;
  std::vector<int64_t> kept_;  // Positions, among the first `filtered_`, that passed.
  std::optional<std::vector<Value>> last_changed_;
};

}  // namespace reprise::jinja
