reprise_library(reprise_checkpoint
  SOURCES file_hash.cc generation_defaults.cc model_files.cc own_template.cc safetensors.cc
          support_check.cc tiktoken_file.cc token_settings.cc torch_file.cc torch_pickle.cc
          zip_directory.cc
  DEPS reprise_base reprise_text Boost::headers)
