reprise_library(reprise_cache SOURCES chunk_key.cc DEPS reprise_base)
