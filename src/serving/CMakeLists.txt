quire_library(serving
  PUBLIC quire_engine quire_text quire_hub quire_media quire_backends
  PRIVATE quire_models quire_cluster)
