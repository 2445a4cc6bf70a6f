quire_library(text PUBLIC quire_base PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc xgrammar)
