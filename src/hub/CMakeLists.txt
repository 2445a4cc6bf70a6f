quire_library(hub PUBLIC quire_base PRIVATE CURL::libcurl OpenSSL::Crypto)
