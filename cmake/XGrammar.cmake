# XGrammar, built from its source package. Its own CMake files insist on Python bindings and
# -Werror, so only its sources are used. To build offline, unpack the package and pass
# -DFETCHCONTENT_SOURCE_DIR_XGRAMMAR=FOLDER.
include(FetchContent)
FetchContent_Declare(xgrammar
  URL https://files.pythonhosted.org/packages/3a/2f/5bf8e8fa6619cff534932f79b0abc81a417d354bc5093252c1a6081d0a93/xgrammar-0.2.9.tar.gz
  URL_HASH SHA256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90
  TLS_VERIFY ON
  SOURCE_SUBDIR include)  # It has no CMakeLists.txt.
FetchContent_MakeAvailable(xgrammar)

file(GLOB xgrammar_sources
  ${xgrammar_SOURCE_DIR}/cpp/*.cc
  ${xgrammar_SOURCE_DIR}/cpp/converter_ext/*.cc
  ${xgrammar_SOURCE_DIR}/cpp/support/*.cc)

# Compiles a copy of cpp/FILE in which each match of PATTERN is replaced.
function(xgrammar_patch file pattern replacement)
  set(original ${xgrammar_SOURCE_DIR}/cpp/${file})
  set(copy ${xgrammar_BINARY_DIR}/${file})
  file(READ ${original} code)
  if(DEFINED patched_${file})
    set(code "${patched_${file}}")
  endif()
  if(NOT code MATCHES "${pattern}")
    message(FATAL_ERROR "${original} is not that of XGrammar 0.2.9")
  endif()
  string(REGEX REPLACE "${pattern}" "${replacement}" code "${code}")
  set(patched_${file} "${code}" PARENT_SCOPE)
  set_source_files_properties(${copy} PROPERTIES INCLUDE_DIRECTORIES ${xgrammar_SOURCE_DIR}/cpp)
  list(REMOVE_ITEM xgrammar_sources ${original} ${copy})
  set(xgrammar_sources ${xgrammar_sources} ${copy} PARENT_SCOPE)
endfunction()

# A JSON string with a length limit lets in raw control characters, which is not JSON. And a mere
# minLength forbids every escape.
xgrammar_patch(json_schema_converter.cc
  [[{{'"', '"'}, {'\\\\', '\\\\'}, {'\\r', '\\r'}, {'\\n', '\\n'}}, true\);]]
  [[{{0, 0x1f}, {'"', '"'}, {'\\\\', '\\\\'}}, true);
      if (spec.max_length == -1) {
        int32_t head = Repeat(rule_name + "_head", character, spec.min_length, spec.min_length);
        return Sequence({ByteString("\\""), head, RuleRef(kBasicStringSub)});
      }]])

# XGrammar cannot be interrupted, so its inner loops get a hook: see src/text/grammar/hooks.h.
set(checkpoint [[\1 void Checkpoint(); Checkpoint();]])
xgrammar_patch(grammar_builder.cc [[(GrammarBuilder::AddGrammarExpr\([^{]*{)]] "${checkpoint}")
xgrammar_patch(fsm.cc [[(int FSM::AddState\([^{]*{)]] "${checkpoint}")
xgrammar_patch(earley_parser.cc [[(EarleyParser::(Predict|Complete)\([^{]*{)]] "${checkpoint}")

# Each parser keeps a byte for every state of the grammar once for every rule, which can come to
# gigabytes. A large grammar does without.
xgrammar_patch(earley_parser.cc [[if \(flags_cache.empty\(\)\)]]
  [[if (flags_cache.empty() && fsm_state_flags_cache_.size() * fsm.NumStates() < (1 << 20))]])
xgrammar_patch(earley_parser.cc [[uint8_t& flags = (flags_cache.state_id.)]]
  [[uint8_t uncached = 0; uint8_t& flags = flags_cache.empty() ? uncached : \1]])

foreach(source ${xgrammar_sources})
  cmake_path(GET source FILENAME file)
  if(DEFINED patched_${file})
    file(WRITE ${source}.new "${patched_${file}}")
    file(COPY_FILE ${source}.new ${source} ONLY_IF_DIFFERENT)
  endif()
endforeach()

add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(xgrammar PRIVATE -w)
if(QUIRE_SANITIZE)
  target_compile_options(xgrammar PRIVATE -fno-sanitize=undefined)  # Its checks make the build far longer.
endif()
# With XGRAMMAR_LOG_CUSTOMIZE, src/text/grammar receives the library's errors and warnings.
target_compile_definitions(xgrammar PRIVATE
  XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM
  PUBLIC ${xgrammar_SOURCE_DIR}/include ${xgrammar_SOURCE_DIR}/3rdparty/dlpack/include
  PRIVATE ${xgrammar_SOURCE_DIR}/3rdparty/picojson)
target_link_libraries(xgrammar PRIVATE Threads::Threads)
