// Prints the folder of a model, for test_hub.py:
// resolve_model resolve|pull|drafter text|all|adapter MODEL
#include <cstdio>
#include <string_view>

#include "common/hub/hub.h"
#include "worker/model/families/families.h"

int main(int argc, char** argv) {
  using reprise::ModelParts;
  REPRISE_CHECK(argc == 4);
  const ModelParts parts =
      std::string_view(argv[2]) == "text" ? ModelParts::kTextFiles : ModelParts::kEverything;
  const auto folder = std::string_view(argv[2]) == "adapter" ? reprise::ResolveAdapter(argv[3])
                      : std::string_view(argv[1]) == "drafter"
                          ? reprise::ResolveDrafter(argv[3], parts)
                      : std::string_view(argv[1]) == "pull"
                          ? reprise::PullModel(argv[3], parts, reprise::CheckModelSpec)
                          : reprise::ResolveModel(argv[3], parts, reprise::CheckModelSpec);
  if (!folder.ok()) {
    std::fprintf(stderr, "%s\n", folder.status().ToString().c_str());
    return 1;
  }
  std::puts(folder->c_str());
  return 0;
}
