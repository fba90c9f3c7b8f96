reprise_library(reprise_base
  SOURCES escape.cc fault.cc file.cc json.cc json_digits.cc json_fields.cc log.cc log_queue.cc
          sha256.cc status.cc
  DEPS absl::cord absl::status absl::statusor absl::strings absl::flat_hash_map absl::flat_hash_set
       absl::synchronization absl::time fmt::fmt spdlog::spdlog nlohmann_json::nlohmann_json
       OpenSSL::Crypto Threads::Threads)
target_link_libraries(reprise_base PRIVATE PkgConfig::utf8proc)
