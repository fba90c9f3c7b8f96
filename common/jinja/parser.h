#pragma once

#include <memory>
#include <string_view>

#include "common/jinja/ast.h"

namespace reprise::jinja {

// Needs a Sandbox, which bounds its depth. Throws Error, with a line number.
std::unique_ptr<const ast::Program> ParseProgram(std::string_view source);

}  // namespace reprise::jinja
