reprise_library(reprise_kv
  SOURCES conversation_records.cc page_pool.cc page_table.cc
  DEPS reprise_cache absl::hash)
