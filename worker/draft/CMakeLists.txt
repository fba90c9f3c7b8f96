reprise_library(reprise_draft
  SOURCES draft_pacer.cc head_drafter.cc ngram_drafter.cc
  DEPS reprise_kernel_contract)
