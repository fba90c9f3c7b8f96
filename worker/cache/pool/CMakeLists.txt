reprise_library(reprise_kv
  SOURCES page_pool.cc page_table.cc window_pages.cc
  DEPS reprise_cache absl::hash)
