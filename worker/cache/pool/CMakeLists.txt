reprise_library(reprise_kv
  SOURCES page_pool.cc page_table.cc state_pages.cc window_pages.cc
  DEPS reprise_cache reprise_kernel_contract absl::hash)
