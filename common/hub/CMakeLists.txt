reprise_library(reprise_hub
  SOURCES http_client.cc hub.cc hub_cache.cc hub_client.cc progress_bar.cc
  DEPS reprise_checkpoint reprise_text CURL::libcurl)
