// These only classify text. No socket is made.

#include "media/urls/address.h"

#include <string>

#include <gtest/gtest.h>

namespace quire::media {
namespace {

bool is_public(const std::string& text) { return Address::parse(text).value().is_public(); }

TEST(Address, SpecialBlocksAreRefusedFromEndToEnd) {
  for (const char* text : {"0.0.0.0",     "0.255.255.255",   "10.0.0.0",     "10.255.255.255",
                           "100.64.0.0",  "100.127.255.255", "127.0.0.1",    "127.255.255.255",
                           "169.254.0.0", "169.254.255.255", "172.16.0.0",   "172.31.255.255",
                           "192.0.0.1",   "192.0.2.1",       "192.168.0.0",  "192.168.255.255",
                           "198.18.0.0",  "198.19.255.255",  "198.51.100.1", "203.0.113.1",
                           "224.0.0.1",   "239.255.255.255", "240.0.0.1",    "255.255.255.255"}) {
    for (const char* prefix : {"", "::ffff:", "64:ff9b::", "::", "::ffff:0:", "64:ff9b:1::"})
      EXPECT_FALSE(is_public(std::string(prefix) + text)) << prefix << text;
  }
}

TEST(Address, TheirNeighboursArePublic) {
  for (const char* text :
       {"1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "126.255.255.255",
        "128.0.0.0", "169.253.255.255", "169.255.0.0", "172.15.255.255", "172.32.0.0", "192.0.1.0",
        "192.167.255.255", "192.169.0.0", "198.17.255.255", "198.20.0.0", "223.255.255.255"}) {
    for (const char* prefix : {"", "::ffff:", "64:ff9b::"})
      EXPECT_TRUE(is_public(std::string(prefix) + text)) << prefix << text;
  }
}

TEST(Address, OnlyGlobalUnicastOfVersion6IsPublic) {
  for (const char* text : {"::", "::1", "[::1]", "fe80::1", "fec0::1", "fc00::1", "fdff::1",
                           "ff02::1", "100::1", "2001::1", "2001:1ff::1", "2001:db8::1", "3fff::1",
                           "4000::1", "2002:7f00:1::", "2002:a00:1::1", "2002:c0a8:101::"}) {
    EXPECT_FALSE(is_public(text)) << text;
  }
  for (const char* text : {"2001:200::1", "2600::1", "[2a00::1]", "2002:b00:1::"})
    EXPECT_TRUE(is_public(text)) << text;
}

TEST(Address, OddSpellingsAreUnderstood) {
  for (const char* text : {"2130706433", "0x7f000001", "0177.0.0.1", "127.1", "0x7f.1",
                           "::ffff:7f00:1", "[0:0:0:0:0:ffff:127.0.0.1]"}) {
    EXPECT_EQ(Address::parse(text).value().bytes, Address::parse("127.0.0.1").value().bytes)
        << text;
  }
  for (const char* text : {"", "heron.test", "1.2.3.4.5", "256.0.0.1", ":::", "[]"})
    EXPECT_FALSE(Address::parse(text)) << text;
}

}  // namespace
}  // namespace quire::media
