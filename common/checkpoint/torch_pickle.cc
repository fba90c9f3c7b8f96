// A pickle is a program for a stack machine, which Python's pickletools describes. Here a call is
// only noted, as a value, and the values are then matched against the forms that torch.save writes.
#include "common/checkpoint/torch_pickle.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

#include "common/base/escape.h"
#include "common/checkpoint/byte_cursor.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

// A pickle can use one value many times, so these bound the work of each use.
constexpr size_t kLongestPickledText = 1024;
constexpr size_t kMostDimensions = 16;

enum class PickleKind {
  kNumber,
  kText,
  kTuple,
  kDict,         // Its items are keys and values in turn.
  kStorage,      // Its items are "storage", a type, a key, a device and a count of elements.
  kTensor,       // Its items are the arguments of _rebuild_tensor_v2.
  kStorageType,  // Its text is a dtype, and its number the bytes of an element.
  kMakeDict,
  kMakeTensor,
  kMakeParameter,
};

struct PickleValue {
  PickleKind kind;
  int64_t number = 0;
  std::string_view text = {};
  std::vector<PickleValue*> items = {};

  bool Holds(std::initializer_list<PickleKind> kinds) const {
    return std::ranges::equal(items, kinds, {}, &PickleValue::kind);
  }
};

// Owns its values side by side, so that no nesting or cycle among them can do harm.
class Unpickler {
 public:
  explicit Unpickler(std::string_view pickle) : input_(pickle) {}

  StatusOr<const PickleValue*> Run() {
    while (true) {
      const char opcode = static_cast<char>(input_.Number(1));
      if (input_.overran()) return DataLoss("the pickle is truncated");
      if (opcode == '.') break;  // STOP
      const Status status = Step(opcode);
      if (!input_.overran()) RETURN_IF_ERROR(status);
    }
    if (stack_.size() != 1 || !marks_.empty()) return Damaged();
    return stack_.back();
  }

 private:
  using enum PickleKind;
  using Items = std::vector<PickleValue*>;

  static Status Damaged() { return DataLoss("the pickle is damaged"); }

  Status Step(char opcode) {
    // clang-format off
    switch (opcode) {
      case '\x80': return CheckProtocol(input_.Number(1));                // PROTO
      case '\x88': return Push({kNumber, 1});                             // NEWTRUE
      case '\x89': return Push({kNumber, 0});                             // NEWFALSE
      case 'K':    return PushNumber(input_.Number(1));                   // BININT1
      case 'M':    return PushNumber(input_.Number(2));                   // BININT2
      case 'J':    return PushSigned(4);                                  // BININT
      case '\x8a': return PushSigned(input_.Number(1));                   // LONG1
      case 'X':    return PushText(input_.Take(input_.Number(4)));        // BINUNICODE
      case 'c':    return PushGlobal();                                   // GLOBAL
      case '(':    marks_.push_back(stack_.size()); return OkStatus();    // MARK
      case ')':    return Push({kTuple});                                 // EMPTY_TUPLE
      case '\x85': return PushTuple(Pop(1));                              // TUPLE1
      case '\x86': return PushTuple(Pop(2));                              // TUPLE2
      case '\x87': return PushTuple(Pop(3));                              // TUPLE3
      case 't':    return PushTuple(PopToMark());                         // TUPLE
      case '}':    return Push({kDict});                                  // EMPTY_DICT
      case 's':    return SetItems(Pop(2));                               // SETITEM
      case 'u':    return SetItems(PopToMark());                          // SETITEMS
      case 'q':    return Remember(input_.Number(1));                     // BINPUT
      case 'r':    return Remember(input_.Number(4));                     // LONG_BINPUT
      case 'h':    return Recall(input_.Number(1));                       // BINGET
      case 'j':    return Recall(input_.Number(4));                       // LONG_BINGET
      case 'Q':    return PushStorage(Pop(1));                            // BINPERSID
      case 'R':    return PushCall(Pop(2));                               // REDUCE
      // It sets an OrderedDict's _metadata, the versions of its modules, which nothing needs.
      case 'b':    return Pop(1) && IsOnTop(kDict) ? OkStatus() : Damaged();  // BUILD
      default:
        return Unimplemented("the pickle has the opcode {:#04x}, which no dict of tensors needs",
                             static_cast<uint8_t>(opcode));
    }
    // clang-format on
  }

  static Status CheckProtocol(uint64_t protocol) {
    if (protocol == 2) return OkStatus();
    return Unimplemented("the pickle has protocol {}, and only torch.save's default, 2, is read",
                         protocol);
  }

  // How many values lie above the last mark. Those below are out of reach.
  size_t Depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }
  bool IsOnTop(PickleKind kind) const { return Depth() > 0 && stack_.back()->kind == kind; }

  std::optional<Items> Pop(size_t count) {
    if (count > Depth()) return std::nullopt;
    Items items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::optional<Items> PopToMark() {
    if (marks_.empty()) return std::nullopt;
    const size_t count = Depth();
    marks_.pop_back();
    return Pop(count);
  }

  Status Push(PickleValue value) {
    stack_.push_back(&values_.emplace_back(std::move(value)));
    return OkStatus();
  }

  Status PushNumber(uint64_t number) { return Push({kNumber, static_cast<int64_t>(number)}); }

  Status PushSigned(int size) {
    if (size >= 1 && size <= 8) {
      const uint64_t number = input_.Number(size);
      if (number >> (8 * size - 1) == 0) return PushNumber(number);
    }
    return Unimplemented("the pickle has a number that is negative or too large to be a size");
  }

  Status PushText(std::string_view text) {
    if (text.size() > kLongestPickledText) {
      return Unimplemented("the pickle has a string of {} bytes, and the limit is {}", text.size(),
                           kLongestPickledText);
    }
    return ValidUtf8Prefix(text) == text.size() ? Push({kText, 0, text}) : Damaged();
  }

  Status PushGlobal() {
    static const std::map<std::string_view, PickleValue> kGlobals = {
        {"collections.OrderedDict", {kMakeDict}},
        {"torch._utils._rebuild_tensor_v2", {kMakeTensor}},
        {"torch._utils._rebuild_parameter", {kMakeParameter}},
        {"torch._utils._rebuild_parameter_with_state", {kMakeParameter}},
        {"torch.BFloat16Storage", {kStorageType, 2, "BF16"}},
        {"torch.HalfStorage", {kStorageType, 2, "F16"}},
        {"torch.FloatStorage", {kStorageType, 4, "F32"}},
        {"torch.LongStorage", {kStorageType, 8, "I64"}},
        {"torch.IntStorage", {kStorageType, 4, "I32"}},
        {"torch.BoolStorage", {kStorageType, 1, "BOOL"}}};
    const std::string_view module = input_.Line();
    const std::string name = fmt::format("{}.{}", module, input_.Line());
    if (kGlobals.contains(name)) return Push(kGlobals.at(name));
    return Unimplemented("the pickle uses {}, which is not supported",
                         EscapeControls(name.substr(0, 200)));
  }

  Status PushTuple(std::optional<Items> items) {
    return items ? Push({.kind = kTuple, .items = *std::move(items)}) : Damaged();
  }

  Status SetItems(const std::optional<Items>& items) {
    if (!items || items->size() % 2 != 0 || !IsOnTop(kDict)) return Damaged();
    stack_.back()->items.insert(stack_.back()->items.end(), items->begin(), items->end());
    return OkStatus();
  }

  Status Remember(uint64_t slot) {
    if (Depth() == 0) return Damaged();
    memo_[slot] = stack_.back();
    return OkStatus();
  }

  Status Recall(uint64_t slot) {
    if (!memo_.contains(slot)) return Damaged();
    stack_.push_back(memo_.at(slot));
    return OkStatus();
  }

  Status PushStorage(const std::optional<Items>& popped) {
    if (!popped) return Damaged();
    const PickleValue& id = *popped->front();
    if (!id.Holds({kText, kStorageType, kText, kText, kNumber}) || id.items[0]->text != "storage") {
      return Damaged();
    }
    return Push({.kind = kStorage, .items = id.items});
  }

  Status PushCall(const std::optional<Items>& popped) {
    if (!popped || popped->back()->kind != kTuple) return Damaged();
    const PickleKind function = popped->front()->kind;
    const PickleValue& arguments = *popped->back();
    const Items& items = arguments.items;
    if (function == kMakeDict && items.empty()) return Push({kDict});
    if (function == kMakeParameter && !items.empty() && items[0]->kind == kTensor) {
      stack_.push_back(items[0]);
      return OkStatus();
    }
    if (function != kMakeTensor) return Damaged();
    if (arguments.Holds({kStorage, kNumber, kTuple, kTuple, kNumber, kDict, kDict})) {
      return Unimplemented("a tensor is a negated or conjugated view, which is not supported");
    }
    if (!arguments.Holds({kStorage, kNumber, kTuple, kTuple, kNumber, kDict})) return Damaged();
    return Push({.kind = kTensor, .items = items});
  }

  ByteCursor input_;
  std::deque<PickleValue> values_;
  Items stack_;
  std::vector<size_t> marks_;  // Heights of the stack.
  std::map<uint64_t, PickleValue*> memo_;
};

// `tensor`'s items begin with a storage, an offset in elements, the shape and the strides.
StatusOr<PickledTensor> DescribeTensor(const PickleValue& tensor) {
  if (tensor.kind != PickleKind::kTensor) return Unimplemented("it is not a tensor");
  const std::vector<PickleValue*>& storage = tensor.items[0]->items;
  const int64_t start = tensor.items[1]->number;
  const std::vector<PickleValue*>& shape = tensor.items[2]->items;
  const std::vector<PickleValue*>& strides = tensor.items[3]->items;
  const PickleValue& type = *storage[1];
  if (shape.size() > kMostDimensions) return Unimplemented("it has {} dimensions", shape.size());
  if (strides.size() != shape.size()) return DataLoss("its strides do not fit its shape");

  PickledTensor result{.storage = storage[2]->text, .view = {.dtype = std::string(type.text)}};
  result.view.shape.resize(shape.size());
  int64_t elements = 1;
  bool contiguous = true;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t size = result.view.shape[axis] = shape[axis]->number;
    // A stride that is never taken may be anything.
    if (size > 1 && strides[axis]->number != elements) contiguous = false;
    if (shape[axis]->kind != PickleKind::kNumber || strides[axis]->kind != PickleKind::kNumber ||
        __builtin_mul_overflow(elements, size, &elements)) {
      return DataLoss("its shape makes no sense");
    }
  }
  if (elements > 0 && !contiguous) return Unimplemented("it is not contiguous");
  const int64_t stored = storage[4]->number;
  if (__builtin_mul_overflow(stored, type.number, &result.storage_bytes) ||
      (elements > 0 && elements > stored - start)) {
    return DataLoss("it does not lie within its storage");
  }
  result.view.offset = elements > 0 ? start * type.number : 0;
  result.view.bytes = elements * type.number;
  return result;
}

}  // namespace

StatusOr<PickledTensors> ParseStateDict(std::string_view pickle) {
  Unpickler unpickler(pickle);
  ASSIGN_OR_RETURN(const PickleValue* dict, unpickler.Run());
  if (dict->kind != PickleKind::kDict) return Unimplemented("the pickle is not of a dict");
  PickledTensors tensors;
  for (size_t i = 0; i < dict->items.size(); i += 2) {
    const PickleValue& key = *dict->items[i];
    if (key.kind != PickleKind::kText) return Unimplemented("a key of the dict is not a string");
    StatusOr<PickledTensor> tensor = DescribeTensor(*dict->items[i + 1]);
    if (!tensor.ok()) return WithContext(tensor.status(), EscapeControls(key.text));
    tensors[key.text] = *std::move(tensor);
  }
  return tensors;
}

}  // namespace reprise
