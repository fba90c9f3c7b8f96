reprise_library(reprise_cache
  SOURCES chunk_key.cc eviction_order.cc
  DEPS reprise_base absl::flat_hash_map absl::time)
