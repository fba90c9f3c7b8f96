reprise_library(reprise_draft SOURCES ngram_drafter.cc paced_drafter.cc)
