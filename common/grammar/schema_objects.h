// What a schema says of an object's keys.
#pragma once

#include <string>
#include <vector>

#include "common/grammar/schema_reader.h"
#include "common/grammar/text_rules.h"

namespace reprise::grammar {

struct NamedProperty {
  std::string name;
  bool required = false;
  Schemas schemas;
};

// Keys that no property names, and whose values have the same schemas.
struct OtherProperties {
  Dfa names;
  Schemas schemas;
};

struct ObjectKeys {
  // Those of `properties` in their order, and then any more that `required` has.
  std::vector<NamedProperty> named;
  std::vector<OtherProperties> others;  // Empty if there can be none.
};

StatusOr<ObjectKeys> ReadObjectKeys(SchemaReader& reader, const Shape& shape, Budget& budget);

// What the shape asks of a string, its listed values aside.
StatusOr<TextRules> ReadTextRules(SchemaReader& reader, const Shape& shape);

}  // namespace reprise::grammar
