#include "common/jinja/loop.h"

#include <utility>

#include "common/jinja/error.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/sequences.h"

namespace reprise::jinja {

Loop::Loop(const Value& iterable, int depth, Filter filter, Recursion recursion)
    : items_(Iterate(iterable)),
      depth_(depth),
      filter_(std::move(filter)),
      recursion_(std::move(recursion)) {}

bool Loop::Has(int64_t index) {
  const List& items = items_.list();
  if (!filter_) return index < items.size();
  while (index >= std::ssize(kept_) && filtered_ < items.size()) {
    const int64_t position = filtered_++;
    if (filter_(items[position])) kept_.push_back(position);
  }
  return index < std::ssize(kept_);
}

int64_t Loop::Count() {
  Has(items_.list().size());
  return filter_ ? std::ssize(kept_) : items_.list().size();
}

bool Loop::Advance() {
  Sandbox::Spend(1);
  if (!Has(index_ + 1)) return false;
  ++index_;
  return true;
}

std::optional<Value> Loop::Attribute(std::string_view name) {
  if (name == "index0") return index_;
  if (name == "index") return index_ + 1;
  if (name == "first") return index_ == 0;
  if (name == "last") return !Has(index_ + 1);
  if (name == "length") return Count();
  if (name == "revindex0") return Count() - index_ - 1;
  if (name == "revindex") return Count() - index_;
  if (name == "depth0") return depth_;
  if (name == "depth") return depth_ + 1;
  if (name == "previtem" && index_ > 0) return ItemAt(index_ - 1);
  if (name == "nextitem" && Has(index_ + 1)) return ItemAt(index_ + 1);
  if (name == "cycle") return MakeFunction(std::bind_front(&Loop::Cycle, this));
  if (name == "changed") return MakeFunction(std::bind_front(&Loop::Changed, this));
  return std::nullopt;
}

Value Loop::Call(const Arguments& arguments) {
  if (!recursion_) Fail("only a loop marked 'recursive' can be called");
  const auto [iterable] = arguments.Bind({{"iterable"}});
  return recursion_(iterable);
}

Value Loop::Cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) Fail("there is nothing to cycle through");
  return arguments.positional[index_ % std::ssize(arguments.positional)];
}

Value Loop::Changed(const Arguments& arguments) {
  return std::exchange(last_changed_, arguments.positional) != arguments.positional;
}

}  // namespace reprise::jinja
