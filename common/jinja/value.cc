#include "common/jinja/value.h"

#include <algorithm>
#include <array>

#include "common/jinja/error.h"
#include "common/jinja/object.h"
#include "common/jinja/sandbox.h"

namespace reprise::jinja {
namespace {

// Printing, comparing and freeing a value all recurse on its nesting.
constexpr int kMaxNesting = 256;
constexpr int64_t kLargestScannedDict = 16;

int NestingAround(const Value& item) {
  int nesting = 0;
  if (item.is_list()) nesting = item.list().nesting();
  if (item.is_dict()) nesting = item.dict().nesting();
  if (nesting >= kMaxNesting) Fail("a value is nested more than {} deep", kMaxNesting);
  return nesting + 1;
}

bool IntegersEqual(const Value& left, const Value& right) {
  const LongNumber* const first = left.long_number();
  const LongNumber* const second = right.long_number();
  if (first == nullptr && second == nullptr) return left.integer() == right.integer();
  if (first == nullptr || second == nullptr) return false;
  Sandbox::SpendBytes(first->digits.size());
  return first->digits == second->digits;
}

bool DictsEqual(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const Dict::Entry& entry) {
           const Value* other = right.Find(entry.key);
           return other != nullptr && *other == entry.value;
         });
}

}  // namespace

Value::Value(List list) : data_(std::make_shared<const List>(std::move(list))) {
  Sandbox::SpendBytes(Sandbox::kAllocationOverhead);
}

Value::Value(Dict dict) : data_(std::make_shared<const Dict>(std::move(dict))) {
  Sandbox::SpendBytes(Sandbox::kAllocationOverhead);
}

Value::Value(LongNumber number) : data_(std::make_shared<const LongNumber>(std::move(number))) {}

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

// By way of a copy, because `other` may be an item that only this value keeps alive.
Value& Value::operator=(const Value& other) {
  *this = Value(other);
  return *this;
}

template <typename T>
const T& Value::Get(std::string_view expected) const {
  if (const T* held = std::get_if<T>(&data_)) return *held;
  RequireDefined();
  Fail("expected {}, not {}", expected, type_name());
}

Integer Value::integer() const {
  if (long_number() != nullptr && is_integer()) Fail("an integer is too large");
  return is_bool() ? Integer{std::get<bool>(data_)} : Get<Integer>("an integer");
}

int64_t Value::index() const {
  constexpr Integer kFar = Integer{1} << 48;
  return static_cast<int64_t>(std::clamp(integer(), -kFar, kFar));
}

double Value::number() const {
  if (long_number() != nullptr) return long_number()->nearest;
  return is_integer() ? static_cast<double>(integer()) : Get<double>("a number");
}

const Text& Value::text() const { return Get<Text>("a string"); }
const List& Value::list() const { return *Get<std::shared_ptr<const List>>("a list"); }
const Dict& Value::dict() const { return *Get<std::shared_ptr<const Dict>>("a dict"); }
Object& Value::object() const { return *Get<Object*>("a function or namespace"); }

void Value::RequireDefined() const {
  const auto* undefined = std::get_if<Undefined>(&data_);
  if (undefined == nullptr) return;
  if (undefined->name.empty()) Fail("a value is undefined");
  Fail("'{}' is undefined", undefined->name);
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is_text()) return !text().empty();
  if (is_list()) return list().size() != 0 || list().kind() == List::Kind::kGenerator;
  if (is_dict()) return dict().size() != 0;
  return is_object();
}

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, 7> kListNames = {
      "list", "tuple", "range", "generator", "dict_keys", "dict_values", "dict_items"};
  if (is_list()) return kListNames[static_cast<size_t>(list().kind())];
  if (is_object()) return object().type_name();
  if (is_dict()) return "dict";
  if (is_text()) return "str";
  if (is_float()) return "float";
  if (is_bool()) return "bool";
  if (is_integer()) return "int";
  return is_none() ? "None" : "Undefined";
}

bool operator==(const Value& left, const Value& right) {
  Sandbox::Spend(1);
  if (left.is_text() && right.is_text()) {
    if (left.text().size() != right.text().size()) return false;
    Sandbox::SpendBytes(left.text().size());
    return left.text().view() == right.text().view();
  }
  if (left.is_integer() && right.is_integer()) return IntegersEqual(left, right);
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.is_list() && right.is_list()) {
    return left.list().kind() == right.list().kind() &&
           std::equal(left.list().begin(), left.list().end(), right.list().begin(),
                      right.list().end());
  }
  if (left.is_dict() && right.is_dict()) return DictsEqual(left.dict(), right.dict());
  if (left.is_object() && right.is_object()) return &left.object() == &right.object();
  return (left.is_none() && right.is_none()) || (left.is_undefined() && right.is_undefined());
}

List List::Tuple(std::initializer_list<Value> items) {
  List tuple(Kind::kTuple);
  for (const Value& item : items) tuple.Append(item);
  return tuple;
}

void List::Append(Value item) {
  Sandbox::SpendBytes(2 * sizeof(Value));  // A vector is at least half full.
  nesting_ = std::max(nesting_, NestingAround(item));
  items_.push_back(std::move(item));
}

List List::WithKind(Kind kind) const {
  Sandbox::SpendBytes(items_.size() * sizeof(Value));
  List copy = *this;
  copy.kind_ = kind;
  return copy;
}

int64_t Dict::PositionOf(std::string_view key) const {
  Sandbox::SpendBytes(key.size());
  if (!positions_.empty()) {
    const auto found = positions_.find(key);
    return found == positions_.end() ? size() : found->second;
  }
  const auto has_key = [key](const Entry& entry) {
    return entry.key.is_text() && entry.key.text().view() == key;
  };
  Sandbox::Spend(size() / kLargestScannedDict);
  return std::ranges::find_if(entries_, has_key) - entries_.begin();
}

int64_t Dict::PositionOf(const Value& key) const {
  if (key.is_text()) return PositionOf(key.text().view());
  const auto has_key = [&key](const Entry& entry) { return entry.key == key; };
  return std::ranges::find_if(entries_, has_key) - entries_.begin();
}

void Dict::Set(Value key, Value value) {
  nesting_ = std::max({nesting_, NestingAround(key), NestingAround(value)});
  if (const int64_t position = PositionOf(key); position < size()) {
    entries_[position].value = std::move(value);
    return;
  }
  Sandbox::SpendBytes(2 * sizeof(Entry));
  entries_.push_back({std::move(key), std::move(value)});
  if (size() <= kLargestScannedDict) return;
  // The first time here, every earlier key needs indexing too.
  for (int64_t i = size() == kLargestScannedDict + 1 ? 0 : size() - 1; i < size(); ++i) {
    if (entries_[i].key.is_text()) positions_.emplace(entries_[i].key.text().view(), i);
  }
}

const Value* Dict::Find(const Value& key) const {
  const int64_t position = PositionOf(key);
  return position < size() ? &entries_[position].value : nullptr;
}

const Value* Dict::Find(std::string_view key) const {
  const int64_t position = PositionOf(key);
  return position < size() ? &entries_[position].value : nullptr;
}

List Dict::Items() const {
  List items(List::Kind::kItems);
  for (const Entry& entry : entries_) items.Append(List::Tuple({entry.key, entry.value}));
  return items;
}

}  // namespace reprise::jinja
