quire_library(media
  PUBLIC quire_base
  PRIVATE CURL::libcurl PkgConfig::jpeg PkgConfig::png PkgConfig::webp
          PkgConfig::mpg123 PkgConfig::sndfile PkgConfig::soxr)
set_source_files_properties(resize.cpp spectrogram.cpp PROPERTIES COMPILE_OPTIONS -O3)
